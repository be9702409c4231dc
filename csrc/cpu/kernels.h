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

struct Kernels {
  const char* name;
  int64_t (*spectrum_scratch_bytes)(int height, int width);
  void (*spectrum)(const Pixels&, const SpectrumOutput&, int64_t plane, void* scratch);
  int64_t (*finish_scratch_bytes)(int height, int width);
  void (*finish_spectrum)(const HalfSpectra&, const SpectrumOutput&, int64_t plane, void* scratch);
  CmflKernels<float> cmfl_float;
  CmflKernels<double> cmfl_double;
};

extern const Kernels kBaseline, kAvx2, kAvx512;

}  // namespace synthface::cpu
