// Everything after the FFT for a plane of any size, in one block.
#pragma once

#include "percentiles.cuh"

namespace synthface {
namespace {

constexpr int kFinishThreads = 1024;

struct FinishJob {
  HalfSpectra half;
  SpectrumOutput out;
};

// Calls visit(level, row, column) on this thread's share of the plane. Levels are computed anew
// on each pass, as a plane of any size has nowhere faster than the cache to keep them.
template <class Visit>
SF_INLINE void for_each_bin(const FinishJob& job, Visit visit) {
  constexpr int kLoadsInFlight = 4;
  const int pitch = job.out.width / 2 + 1;
  const int64_t count = int64_t(job.out.height) * pitch;
  const auto* bins = reinterpret_cast<const Complex<float>*>(job.half.data) + blockIdx.x * count;
  const float gain = magnitude_gain(job.half.is_uint8);
  const float offset_sum = job.half.offsets[blockIdx.x] * job.out.height * job.out.width;
  const int row_step = kFinishThreads / pitch, column_step = kFinishThreads % pitch;
  int row = threadIdx.x / pitch, column = threadIdx.x % pitch;
  for (int64_t start = threadIdx.x; start < count; start += kLoadsInFlight * kFinishThreads) {
    Complex<float> z[kLoadsInFlight];
    unrolled<kLoadsInFlight>(
        [&](auto i) { z[i] = bins[at_most(start + i * kFinishThreads, count - 1)]; });
    if (start == 0) z[0].re = __fadd_rn(z[0].re, offset_sum);
    unrolled<kLoadsInFlight>([&](auto i) {
      if (row >= job.out.height) return;
      visit(level_of(z[i], gain), row, column);
      row += row_step, column += column_step;
      if (column >= pitch) column -= pitch, ++row;
    });
  }
}

__global__ void __launch_bounds__(kFinishThreads) finish_spectrum_kernel(FinishJob job) {
  const int height = job.out.height, width = job.out.width;
  const Normaliser normalise =
      find_normaliser(shared_memory<Selection>(), job.out, [&](auto visit) {
        for_each_bin(job, [&](float level, int, int column) {
          visit(key_of(level), has_mirror(column, width) ? 2 : 1);
        });
      });
  float* out = job.out.data + int64_t(blockIdx.x) * height * width;
  for_each_bin(job, [&](float level, int row, int column) {
    const float value = normalise(level);
    out[shifted(row, height) * width + shifted(column, width)] = value;
    if (has_mirror(column, width)) {
      out[shifted(height - row, height) * width + width / 2 - column] = value;
    }
  });
}

}  // namespace
}  // namespace synthface
