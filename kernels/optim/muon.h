// Muon (Jordan et al. 2024) moves a matrix along the nearest orthogonal matrix to its momentum.
// These kernels go before and after the matrix products that find it, over all matrices at once.
#pragma once

#include "kernels/optim/adam_ema.h"

namespace ddpm::kernels {

// A run of one matrix's values, which one block takes.
struct MuonChunk {
  static constexpr int kMostValues = 8192;

  uint32_t first, count;                // in the flat arrays
  uint32_t first_of_matrix, of_matrix;  // the matrix's chunks
  float gain;                           // √max(1, rows / columns)
  // In the stack, the matrix's rows may be padded.
  uint32_t first_in_matrix, columns, matrix_in_stack, stack_columns;

  DDPM_BOTH uint32_t in_stack(uint32_t value) const {
    const uint32_t at = first_in_matrix + value;
    return matrix_in_stack + at + at / columns * (stack_columns - columns);
  }
};

struct MuonChunks {
  int64_t count;
  bool in_fours;  // every chunk and every row starts and ends on a multiple of 4
  const MuonChunk* chunks;
  const AdamState* state;
};

// With g ← clip·g:    m ← μ·m + (1 − μ)·g      u = (1 − μ)·g + μ·m, which replaces g
// squares[chunk] = Σ u². If the gradient's norm was not finite, m stays and u is 0.
// Bytes: 8 read and 8 written a value.
struct MuonMomentum : MuonChunks {
  float momentum;
  float *gradients, *moments, *squares;
};
extern const Kernel<MuonMomentum> muon_momentum;

// stack = scale·u / max(‖u‖, 10⁻⁷), with each matrix's own norm. Bytes: 4 read, 2 written in bf16.
struct MuonStack : MuonChunks {
  float scale;
  const float *updates, *squares;
  Output stack;
};
extern const Kernel<MuonStack> muon_stack;

// updates = gain·stack. Bytes: 2 read in bf16, 4 written.
struct MuonUnstack : MuonChunks {
  Input stack;
  float* updates;
};
extern const Kernel<MuonUnstack> muon_unstack;

}  // namespace ddpm::kernels
