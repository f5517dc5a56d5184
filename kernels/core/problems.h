// What every variant needs to know of a convolution or a product.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

// The sizes of a pass's operands.
struct ConvElements {
  int64_t first, second, result, bias;
};
ConvElements count_elements(const ConvProblem& problem);

double operand_bytes(const ConvProblem& problem);
double operand_bytes(const MatmulProblem& problem);

// The most workspace that a GPU's plan may take. The check of memory leaves room for all of it, so
// it must follow from the card and the problem alone.
size_t workspace_budget(const Device& device, const ConvProblem& problem);
size_t workspace_budget(const Device& device, const MatmulProblem& problem);

// Every device refuses the same problems, so that a CPU test notices what a GPU would reject.
void check_problem(const ConvProblem& problem);
void check_problem(const MatmulProblem& problem);

}  // namespace ddpm
