#include "../common/cmfl_math.h"
#include "api.h"
#include "launch.cuh"

namespace synthface::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSamplesPerThread = 4;
constexpr int kMaxBlocks = 1024;

using ThreadSums = double[kThreads];

// The grid depends on the count alone, which fixes the order of every addition.
int blocks_for(int64_t count) {
  constexpr int kSamplesPerBlock = kThreads * kSamplesPerThread;
  const int64_t blocks = (count + kSamplesPerBlock - 1) / kSamplesPerBlock;
  return blocks < kMaxBlocks ? int(blocks) : kMaxBlocks;
}

template <class Real, class Visit>
SF_INLINE void for_each_sample(int64_t count, Visit visit) {
  const int64_t step = int64_t(gridDim.x) * kThreads;
  for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < count; i += step) {
    visit(OneSample<Real>{i});
  }
}

// Only thread 0 gets the block's sum.
SF_INLINE double block_sum(double value) {
  ThreadSums& sums = shared_memory<ThreadSums>();
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) sums[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < half) value += sums[threadIdx.x + half];
  }
  return value;
}

template <class Real>
struct ForwardJob {
  CmflInput<Real> in;
  Real* loss;
  double* partial_sums;
  int blocks;
};

template <class Real>
__global__ void __launch_bounds__(kThreads) cmfl_forward_kernel(ForwardJob<Real> job) {
  double sum = 0;
  for_each_sample<Real>(job.in.count, [&](OneSample<Real> at) {
    const Real loss = cmfl_at(job.in, at).loss;
    sum += loss;
    if (!job.in.reduce) at.store(job.loss, loss);
  });
  if (!job.in.reduce) return;
  sum = block_sum(sum);
  if (threadIdx.x != 0) return;
  if (job.blocks == 1) {
    *job.loss = Real(sum * job.in.scale);
  } else {
    job.partial_sums[blockIdx.x] = sum;
  }
}

template <class Real>
__global__ void __launch_bounds__(kThreads) cmfl_total_kernel(ForwardJob<Real> job) {
  double sum = 0;
  for (int i = threadIdx.x; i < job.blocks; i += kThreads) sum += job.partial_sums[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *job.loss = Real(sum * job.in.scale);
}

template <class Real>
struct BackwardJob {
  CmflInput<Real> in;
  CmflGradients<Real> out;
};

template <class Real>
__global__ void __launch_bounds__(kThreads) cmfl_backward_kernel(BackwardJob<Real> job) {
  for_each_sample<Real>(job.in.count,
                        [&](OneSample<Real> at) { store_cmfl_gradients(job.in, job.out, at); });
}

}  // namespace

int cmfl_partial_sums(int64_t count) { return blocks_for(count) > 1 ? blocks_for(count) : 0; }

template <class Real>
void cmfl_forward(const CmflInput<Real>& in, Real* loss, double* partial_sums, Stream stream) {
  const ForwardJob<Real> job{in, loss, partial_sums, blocks_for(in.count)};
  launch(cmfl_forward_kernel<Real>, job.blocks, kThreads, sizeof(ThreadSums), stream, job);
  if (in.reduce && job.blocks != 1) {
    launch(cmfl_total_kernel<Real>, 1, kThreads, sizeof(ThreadSums), stream, job);
  }
}

template <class Real>
void cmfl_backward(const CmflInput<Real>& in, const CmflGradients<Real>& out, Stream stream) {
  launch(cmfl_backward_kernel<Real>, blocks_for(in.count), kThreads, 0, stream,
         BackwardJob<Real>{in, out});
}

template void cmfl_forward(const CmflInput<float>&, float*, double*, Stream);
template void cmfl_forward(const CmflInput<double>&, double*, double*, Stream);
template void cmfl_backward(const CmflInput<float>&, const CmflGradients<float>&, Stream);
template void cmfl_backward(const CmflInput<double>&, const CmflGradients<double>&, Stream);

}  // namespace synthface::cuda
