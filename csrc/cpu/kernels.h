// Single-threaded kernels. kernels.cpp is compiled once for each instruction set.
#pragma once

#include "../common/arguments.h"

namespace synthface::cpu {

// Heights and widths that have a fused FFT, in any combination.
constexpr int kFusedSides[] = {112, 128, 160, 192, 224, 256};

constexpr int kScratchAlignment = 128;

template <class Real>
struct CmflKernels {
  // Both handle samples [begin, end) and return their summed loss.
  double (*forward)(CmflInput<Real>, Real* losses, int64_t begin, int64_t end);
  double (*backward)(CmflInput<Real>, CmflGradients<Real>, int64_t begin, int64_t end);
};

constexpr int kHeadWidth = 64, kBlockMatrices = 12;

static constexpr int64_t round_up(int64_t count, int unit) {
  return (count + unit - 1) / unit * unit;
}

// A transformer block's square layers. `pairs` is aligned to 64 bytes.
struct BlockWeights {
  void* pairs;
  float* scales;
  const float* biases;
  int width;  // a multiple of kHeadWidth
};

// One picture's way through a block.
struct BlockPass {
  BlockWeights weights;
  const float* tokens;  // (count, width), as `out` is
  float* out;
  float* heads;  // room for 3 * count * width values
  int count;
};

struct BlockKernels {
  int tile_rows;
  void (*pack)(const float* matrices, const BlockWeights&);
  void (*project)(const BlockPass&, int first, int count, void* scratch);
  void (*attend)(const BlockPass&, int head, void* scratch);
  void (*mix)(const BlockPass&, int first, int count, void* scratch);
};

struct Kernels {
  const char* name;
  int64_t (*spectrum_scratch_bytes)(int height, int width);
  void (*spectrum)(const Pixels&, const SpectrumOutput&, int64_t plane, void* scratch);
  int64_t (*finish_scratch_bytes)(int height, int width);
  void (*finish_spectrum)(const HalfSpectra&, const SpectrumOutput&, int64_t plane, void* scratch);
  CmflKernels<float> cmfl_float;
  CmflKernels<double> cmfl_double;
  const BlockKernels* block;  // null without AVX2
};

extern const Kernels kBaseline, kAvx2, kAvx512;

}  // namespace synthface::cpu
