// The whole spectrum of an N x N plane in one block, with one read and one write of the plane.
//
// Neighbouring pixels pair up as complex numbers, so the FFT in shared memory is N x N/2.
// Untangling it gives rows 0 to N/2 of the spectrum, whose levels stay in registers until stored.
#pragma once

#include "percentiles.cuh"

namespace synthface {
namespace {

struct FusedJob {
  Pixels pixels;
  SpectrumOutput out;
  bool aligned_pairs;  // whether two neighbouring pixels can be read as one value
};

template <int N>
struct FusedPlane {
  static constexpr int kHalf = N / 2;
  static constexpr int kPitch = kHalf + 1;  // odd, so that a column spreads over all banks
  static constexpr int kRowsAtOnce = 8;
  static constexpr int kThreads = kRowsAtOnce * kHalf;
  static constexpr int kRowsPerThread = kHalf / kRowsAtOnce + 1;
  static_assert(kHalf % kRowsAtOnce == 0);
  using ColumnFft = TwoPassFft<N>;
  using RowFft = TwoPassFft<kHalf>;

  struct Shared {
    Complex<float> roots[N];
    union {
      Complex<float> plane[N * kPitch];
      Selection selection;
    };
  };

  Shared& shared;
  const int column = threadIdx.x % kHalf;
  const int first_row = threadIdx.x / kHalf;

  SF_INLINE void fill_roots() const {
    if (threadIdx.x >= N) return;
    double sine, cosine;
    sincospi(threadIdx.x * (-2.0 / N), &sine, &cosine);
    shared.roots[threadIdx.x] = {float(cosine), float(sine)};
  }

  // Runs the columns' first pass straight from global memory. The centre pixel is subtracted, so
  // that a flat plane transforms to exact zeros, and returned.
  template <class Pixel>
  SF_INLINE float load(const FusedJob& job) const {
    const int64_t row_stride = job.pixels.row_stride, column_stride = job.pixels.column_stride;
    const Pixel* pixels =
        static_cast<const Pixel*>(job.pixels.data) + plane_offset(job.pixels, blockIdx.x);
    const float offset = pixels[kHalf * (row_stride + column_stride)];
    pixels += 2 * column * column_stride;
    auto first_pass = [&](auto read_pair) {
#pragma unroll 1
      for (int group = first_row; group < ColumnFft::kSecond; group += kRowsAtOnce) {
        ColumnFft::template first_pass<kPitch>(
            shared.plane + column, group,
            [&](int row) {
              const Complex<Pixel> pair = read_pair(pixels + row * row_stride);
              return Complex<float>{pair.re - offset, pair.im - offset};
            },
            [&](int k) { return shared.roots[k]; });
      }
    };
    if (job.aligned_pairs) {
      first_pass([](const Pixel* at) { return *reinterpret_cast<const Complex<Pixel>*>(at); });
    } else {
      first_pass([&](const Pixel* at) { return Complex<Pixel>{at[0], at[column_stride]}; });
    }
    return offset;
  }

  template <class Fft, int Stride>
  static SF_INLINE void second_pass(Complex<float>* line, int first_group, int groups_at_once) {
#pragma unroll 1
    for (int group = first_group; group < Fft::kFirst; group += groups_at_once) {
      Fft::template second_pass<Stride>(
          line, group, [&](int position, int, Complex<float> z) { line[position * Stride] = z; });
    }
  }

  SF_INLINE void finish_columns() const {
    second_pass<ColumnFft, kPitch>(shared.plane + column, first_row, kRowsAtOnce);
  }

  SF_INLINE void transform_rows() const {
    Complex<float>* line = shared.plane + threadIdx.x % N * kPitch;
#pragma unroll 1
    for (int group = threadIdx.x / N; group < RowFft::kSecond; group += kThreads / N) {
      RowFft::template first_pass<1>(
          line, group, [&](int n) { return line[n]; }, [&](int k) { return shared.roots[2 * k]; });
    }
    __syncthreads();
    second_pass<RowFft, 1>(line, threadIdx.x / N, kThreads / N);
  }

  // Calls visit(slot, row) for this thread's rows, which end with row N/2.
  template <class Visit>
  SF_INLINE void for_each_row(Visit visit) const {
    unrolled<kRowsPerThread - 1>([&](auto slot) { visit(slot, first_row + slot * kRowsAtOnce); });
    if (first_row == 0) visit(Index<kRowsPerThread - 1>{}, kHalf);
  }

  SF_INLINE Complex<float> transformed(int row, int half_column) const {
    return shared.plane[ColumnFft::position(row) * kPitch + RowFft::position(half_column)];
  }

  // Each row gives the levels at `column` and at `column + N/2`.
  SF_INLINE void read_keys(unsigned (&keys)[kRowsPerThread][2], float offset, float gain) const {
    const Complex<float> root = shared.roots[column];
    const int mirror_column = column == 0 ? 0 : kHalf - column;
    for_each_row([&](auto slot, int row) {
      const Untangled<float> pixels =
          untangle(transformed(row, column), transformed(row == 0 ? 0 : N - row, mirror_column));
      const Complex<float> odd = pixels.of_imaginary * root;
      Complex<float> left = pixels.of_real + odd;
      if (slot == 0 && threadIdx.x == 0) left.re += offset * (2 * N * N);
      keys[slot][0] = key_of(level_of(left, gain / 2));
      keys[slot][1] = key_of(level_of(pixels.of_real - odd, gain / 2));
    });
  }

  SF_INLINE void run(const FusedJob& job) const {
    fill_roots();
    __syncthreads();
    const float offset = job.pixels.is_uint8 ? load<uint8_t>(job) : load<float>(job);
    __syncthreads();
    finish_columns();
    __syncthreads();
    transform_rows();
    __syncthreads();
    unsigned keys[kRowsPerThread][2] = {};
    read_keys(keys, offset, magnitude_gain(job.pixels.is_uint8));
    __syncthreads();

    const Normaliser normalise = find_normaliser(shared.selection, job.out, [&](auto visit) {
      for_each_row([&](auto slot, int row) {
        const unsigned weight = has_mirror(row, N) ? 2 : 1;
        visit(keys[slot][0], weight);
        visit(keys[slot][1], weight);
      });
    });

    float* out = job.out.data + int64_t(blockIdx.x) * N * N;
    for_each_row([&](auto slot, int row) {
      const float left = normalise(level_of_key(keys[slot][0]));
      const float right = normalise(level_of_key(keys[slot][1]));
      float* direct = out + shifted(row, N) * N;
      direct[kHalf + column] = left;
      direct[column] = right;
      if (!has_mirror(row, N)) return;
      float* mirror = out + (kHalf - row) * N;
      mirror[kHalf - column] = left;
      mirror[column == 0 ? 0 : N - column] = right;
    });
  }
};

template <int N>
__global__ void __launch_bounds__(FusedPlane<N>::kThreads) fused_spectrum_kernel(FusedJob job) {
  FusedPlane<N>{shared_memory<typename FusedPlane<N>::Shared>()}.run(job);
}

}  // namespace
}  // namespace synthface
