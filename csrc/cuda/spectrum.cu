#include "api.h"
#include "spectrum_finish.cuh"
#include "spectrum_fused.cuh"

namespace synthface::cuda {
namespace {

struct FusedKernel {
  int side;
  void (*kernel)(FusedJob);
  int threads;
  int shared_bytes;
};

template <int N>
FusedKernel fused_kernel() {
  return {N, fused_spectrum_kernel<N>, FusedPlane<N>::kThreads,
          int(sizeof(typename FusedPlane<N>::Shared))};
}

const FusedKernel kFusedKernels[] = {fused_kernel<112>(), fused_kernel<128>(), fused_kernel<224>()};

bool has_aligned_pairs(const Pixels& pixels) {
  const size_t pair_bytes = pixels.is_uint8 ? 2 : 2 * sizeof(float);
  return pixels.column_stride == 1 && reinterpret_cast<uintptr_t>(pixels.data) % pair_bytes == 0 &&
         (pixels.batch_stride | pixels.channel_stride | pixels.row_stride) % 2 == 0;
}

}  // namespace

std::vector<int> prepare_device() {
  constexpr auto kSharedLimit = cudaFuncAttributeMaxDynamicSharedMemorySize;
  int device = 0, shared_bytes = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  // This loads the kernel, so it also fails on a device for which the build has no code.
  check(cudaFuncSetAttribute(finish_spectrum_kernel, kSharedLimit, int(sizeof(Selection))));
  std::vector<int> sides;
  for (const FusedKernel& fused : kFusedKernels) {
    if (fused.shared_bytes > shared_bytes) continue;
    check(cudaFuncSetAttribute(fused.kernel, kSharedLimit, fused.shared_bytes));
    sides.push_back(fused.side);
  }
  return sides;
}

void spectrum(const Pixels& pixels, const SpectrumOutput& out, Stream stream) {
  for (const FusedKernel& fused : kFusedKernels) {
    if (fused.side != out.height || fused.side != out.width) continue;
    return launch(fused.kernel, out.planes, fused.threads, fused.shared_bytes, stream,
                  FusedJob{pixels, out, has_aligned_pairs(pixels)});
  }
  throw std::invalid_argument("no fused CUDA kernel for planes of this size");
}

void finish_spectrum(const HalfSpectra& half, const SpectrumOutput& out, Stream stream) {
  launch(finish_spectrum_kernel, out.planes, kFinishThreads, sizeof(Selection), stream,
         FinishJob{half, out});
}

}  // namespace synthface::cuda
