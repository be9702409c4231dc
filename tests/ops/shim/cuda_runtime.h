// Just enough of CUDA to run the kernels on the host: one OS thread for each thread of a block,
// and one block after another.
//
// SHIM_SKIP_BARRIER=n turns each block's n-th __syncthreads() into nothing.
// SHIM_SHARED_BYTES is the device's shared memory a block; the default is an H100's.
#pragma once

#include <math.h>
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <thread>
#include <vector>

#define __global__
#define __launch_bounds__(...)

struct dim3 {
  unsigned x;
  dim3(unsigned x = 0) : x(x) {}
};

inline thread_local dim3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;
inline unsigned char* block_memory;

namespace shim {

inline int setting(const char* name, int fallback) {
  return getenv(name) ? atoi(getenv(name)) : fallback;
}

inline const int skipped_barrier = setting("SHIM_SKIP_BARRIER", -1);
inline const int device_shared_bytes = setting("SHIM_SHARED_BYTES", 232448);
inline std::map<const void*, size_t> shared_limits;
inline thread_local int barriers_in_block;

// Two barriers take turns. With one, the thread sanitizer would take a thread that is slow to
// leave as ordered after a thread that has already come back, and miss races between them.
inline pthread_barrier_t barriers[2];
inline thread_local unsigned waits;
inline void wait_for_block() { pthread_barrier_wait(&barriers[waits++ % 2]); }

}  // namespace shim

inline void __syncthreads() {
  if (shim::barriers_in_block++ != shim::skipped_barrier) shim::wait_for_block();
}

// Relaxed, like CUDA's: they order no other access.
inline void atomicAdd(unsigned* at, unsigned value) {
  __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}

inline void atomicMin(unsigned* at, unsigned value) {
  unsigned seen = __atomic_load_n(at, __ATOMIC_RELAXED);
  while (value < seen &&
         !__atomic_compare_exchange_n(at, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

inline float __fadd_rn(float a, float b) { return a + b; }

inline void sincospi(double x, double* sine, double* cosine) {
  *sine = sin(M_PI * x);
  *cosine = cos(M_PI * x);
}

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaDevAttrMaxSharedMemoryPerBlockOptin };

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, int, int) {
  *value = shim::device_shared_bytes;
  return cudaSuccess;
}

template <class Job>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Job), int, int bytes) {
  if (bytes > shim::device_shared_bytes) return cudaErrorInvalidValue;
  shim::shared_limits[reinterpret_cast<void*>(kernel)] = bytes;
  return cudaSuccess;
}

template <class Job>
cudaError_t cudaLaunchKernel(void (*kernel)(Job), dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  const size_t limit = shim::shared_limits[reinterpret_cast<void*>(kernel)];
  if (grid.x == 0 || block.x > 1024 || shared_bytes > (limit ? limit : 48 * 1024)) {
    return cudaErrorInvalidValue;
  }
  gridDim = grid;
  blockDim = block;
  // Exactly as large as asked for, and full of NaN.
  std::vector<unsigned char> shared(shared_bytes, 0xff);
  block_memory = shared.data();
  for (auto& barrier : shim::barriers) pthread_barrier_init(&barrier, nullptr, block.x);
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < block.x; ++thread) {
    threads.emplace_back([=] {
      threadIdx = thread;
      for (blockIdx = 0; blockIdx.x < grid.x; ++blockIdx.x) {
        shim::barriers_in_block = 0;
        kernel(*static_cast<Job*>(arguments[0]));
        shim::wait_for_block();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (auto& barrier : shim::barriers) pthread_barrier_destroy(&barrier);
  return cudaSuccess;
}
