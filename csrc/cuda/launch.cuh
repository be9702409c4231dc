// Checked launches. Kernels take one argument and use dynamic shared memory alone, which lets the
// tests run this same source on the host.
#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <stdexcept>

#include "../common/elementary.h"
#include "api.h"

namespace synthface {
namespace {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // reported here, so it must not fail a later call too
  throw std::runtime_error(cudaGetErrorString(status));
}

template <class Job>
void launch(void (*kernel)(Job), int64_t blocks, int threads, size_t shared_bytes,
            cuda::Stream stream, Job job) {
  if (blocks == 0) return;
  if (blocks > INT_MAX) throw std::runtime_error("too many planes for one CUDA launch");
  void* arguments[] = {&job};
  check(cudaLaunchKernel(kernel, dim3(unsigned(blocks)), dim3(threads), arguments, shared_bytes,
                         static_cast<cudaStream_t>(stream.handle)));
}

template <class T>
SF_INLINE T& shared_memory() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) unsigned char block_memory[];
#endif
  return *reinterpret_cast<T*>(block_memory);
}

}  // namespace
}  // namespace synthface
