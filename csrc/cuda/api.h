// The CUDA kernels. Every call works on the current device, only enqueues work on `stream`, and
// throws std::runtime_error if CUDA reports a failure.
#pragma once

#include <vector>

#include "../common/arguments.h"

namespace synthface::cuda {

struct Stream {
  void* handle;
};

// Call once a device, before anything else. Throws if the driver or the device cannot run the
// kernels; otherwise returns the sides of the square planes that `spectrum` takes there.
std::vector<int> prepare_device();

void spectrum(const Pixels& pixels, const SpectrumOutput& out, Stream stream);
void finish_spectrum(const HalfSpectra& half, const SpectrumOutput& out, Stream stream);

// How many doubles `cmfl_forward` needs in `partial_sums` to reduce `count` samples.
int cmfl_partial_sums(int64_t count);

template <class Real>
void cmfl_forward(const CmflInput<Real>& in, Real* loss, double* partial_sums, Stream stream);

template <class Real>
void cmfl_backward(const CmflInput<Real>& in, const CmflGradients<Real>& out, Stream stream);

}  // namespace synthface::cuda
