#include "kernels/core/problems.h"

#include <bit>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

std::string layout_key(const MatrixLayout& layout) {
  return fmt::format("{}{}/{}", layout.transposed ? 't' : 'n', layout.row_stride,
                     layout.batch_stride);
}

// `rows` and `columns` are those of the matrix as the product uses it.
bool layout_fits(const MatrixLayout& layout, int64_t rows, int64_t columns) {
  return layout.row_stride >= (layout.transposed ? rows : columns) && layout.batch_stride >= 0;
}

}  // namespace

std::string ConvProblem::key() const {
  constexpr const char* passes[] = {"forward", "data_gradient", "weight_gradient"};
  return fmt::format("conv {} {} {}x{}x{} {}>{} k{} s{} p{},{}{}{}{}",
                     passes[static_cast<int>(pass)], name_of(type), shape.batch, shape.height,
                     shape.width, shape.in_channels, shape.out_channels, shape.kernel, shape.stride,
                     shape.pad_before, shape.pad_after, bias ? " +bias" : "",
                     residual ? " +residual" : "", x_is_upsampled ? " upsampled" : "");
}

std::string MatmulProblem::key() const {
  return fmt::format("matmul {}>{} {}x({}x{}x{}) {} {} {} alpha{} align{}{}{}{}",
                     name_of(input_type), name_of(output_type), batch, m, n, k, layout_key(a),
                     layout_key(b), layout_key(c), alpha, alignment, bias ? " +bias" : "",
                     addend ? " +addend" : "", join > 0 ? fmt::format(" join{}", join) : "");
}

ConvElements count_elements(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  const int64_t x = int64_t{shape.batch} * shape.height * shape.width * shape.in_channels;
  const int64_t w = int64_t{shape.out_channels} * shape.kernel * shape.kernel * shape.in_channels;
  const int64_t y =
      int64_t{shape.batch} * shape.out_height() * shape.out_width() * shape.out_channels;
  if (problem.pass == ConvPass::forward) {
    return {x, w, y, problem.bias ? shape.out_channels : 0};
  }
  if (problem.pass == ConvPass::data_gradient) {
    return {y, w, x, problem.bias ? shape.in_channels : 0};
  }
  return {y, x, w, 0};
}

double operand_bytes(const ConvProblem& problem) {
  const auto [first, second, result, bias] = count_elements(problem);
  return 1.0 * (first + second + (problem.residual ? 2 : 1) * result + bias) *
         size_of(problem.type);
}

double operand_bytes(const MatmulProblem& p) {
  const int64_t results = (p.addend ? 2 : 1) * p.batch * p.m * p.n + (p.bias ? p.n : 0);
  return 1.0 * p.batch * (p.m + p.n) * p.k * size_of(p.input_type) +
         1.0 * results * size_of(p.output_type);
}

// Some of cuDNN's engines first copy the operands to another layout, so there is room for that, as
// far as a 32nd of the card goes.
size_t workspace_budget(const Device& device, const ConvProblem& problem) {
  if (device.memory_bytes == 0) return SIZE_MAX;
  const auto copy = static_cast<size_t>(operand_bytes(problem)) + (16 << 20);
  return lesser(greater<size_t>(copy, 256 << 20), device.memory_bytes / 32);
}

// Twice what cuBLASLt asks for on Hopper.
size_t workspace_budget(const Device& device, const MatmulProblem& /*problem*/) {
  return device.memory_bytes == 0 ? SIZE_MAX : 64 << 20;
}

void check_problem(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  DDPM_REQUIRE(is_float(problem.type), "{}: needs f16, f32 or bf16 operands", problem.key());
  DDPM_REQUIRE(shape.batch > 0 && shape.height > 0 && shape.width > 0 && shape.in_channels > 0 &&
                   shape.out_channels > 0 && shape.kernel > 0 && shape.stride > 0,
               "{}: sizes must be positive", problem.key());
  DDPM_REQUIRE(shape.pad_before >= 0 && shape.pad_after >= 0, "{}: padding cannot be negative",
               problem.key());
  DDPM_REQUIRE(
      lesser(shape.height, shape.width) + shape.pad_before + shape.pad_after >= shape.kernel,
      "{}: the kernel is larger than the padded image", problem.key());
  DDPM_REQUIRE(problem.pass == ConvPass::forward || !problem.residual,
               "{}: only the forward pass takes a residual", problem.key());
  DDPM_REQUIRE(problem.pass != ConvPass::weight_gradient || !problem.bias,
               "{}: a weight gradient takes no bias", problem.key());
}

void check_problem(const MatmulProblem& problem) {
  DDPM_REQUIRE(is_float(problem.input_type) &&
                   (problem.output_type == problem.input_type || problem.output_type == DType::f32),
               "{}: needs f16, f32 or bf16 inputs, and an output of that type or f32",
               problem.key());
  DDPM_REQUIRE(problem.m > 0 && problem.n > 0 && problem.k > 0 && problem.batch > 0,
               "{}: sizes must be positive", problem.key());
  DDPM_REQUIRE(problem.join == 0 || (problem.join > 0 && problem.join < problem.k &&
                                     problem.batch == 1 && !problem.a.transposed),
               "{}: only the columns of one untransposed matrix can be joined", problem.key());
  DDPM_REQUIRE(layout_fits(problem.a, problem.m, problem.join > 0 ? problem.join : problem.k) &&
                   layout_fits(problem.b, problem.k, problem.n) &&
                   layout_fits(problem.c, problem.m, problem.n),
               "{}: a stride is negative or shorter than a row", problem.key());
  DDPM_REQUIRE(!problem.c.transposed && (problem.batch == 1 || problem.c.batch_stride > 0),
               "{}: c cannot be transposed or shared by the batch", problem.key());
  DDPM_REQUIRE(problem.alignment > 0 && problem.alignment <= 256 &&
                   std::has_single_bit(static_cast<unsigned>(problem.alignment)),
               "{}: the alignment must be a power of two up to 256", problem.key());
}

}  // namespace ddpm
