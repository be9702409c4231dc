// The CPU kernels, on several threads.
#pragma once

#include <vector>

#include "kernels.h"

namespace synthface::cpu {

// The kernels that this processor can run, fastest first.
std::vector<const Kernels*> supported_kernels();

struct Launch {
  const Kernels& kernels;
  int threads;
};

void spectrum(const Pixels& pixels, const SpectrumOutput& out, Launch launch);
void finish_spectrum(const HalfSpectra& half, const SpectrumOutput& out, Launch launch);

// `tokens` and `out` are (pictures, count, width). The result does not depend on the threads.
void block(const BlockWeights& weights, const float* tokens, float* out, int64_t pictures,
           int count, Launch launch);

// Both return the reduced loss, which does not depend on the number of threads.
template <class Real>
double cmfl_forward(const CmflInput<Real>& in, Real* loss, Launch launch);

template <class Real>
double cmfl_backward(const CmflInput<Real>& in, const CmflGradients<Real>& out, Launch launch);

}  // namespace synthface::cpu
