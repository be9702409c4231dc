// The whole spectrum of one plane, within one core's cache.
//
// Each SIMD lane runs a transform of its own, so butterflies need no shuffles. The row transforms
// take two rows a lane, as real and imaginary parts; the column transforms take one column a lane.
#pragma once

#include "kernels.h"
#include "spectrum_finish.h"

namespace synthface {
namespace {

using Line = Complex<Floats>;

constexpr int kSideCount = sizeof cpu::kFusedSides / sizeof(int);
constexpr int kMaxSide = cpu::kFusedSides[kSideCount - 1];
constexpr int kBandRows = 2 * kLanes;

// The scratch memory of one thread. The levels follow it.
struct Workspace {
  Line line[kMaxSide];
  float packed_band[kBandRows * kMaxSide];
  Line strips[kMaxSide / 2 / kLanes * kMaxSide];  // for each kLanes columns, one Line a row
};

template <int N>
struct Roots {
  Complex<float> values[N];
  constexpr Roots() : values{} {
    for (int k = 0; k < N; ++k) values[k] = unit_root(k, N);
  }
};

template <int N>
constexpr Roots<N> kRoots;

// Memory that is needed next. The butterflies leave the bus idle, so they fetch it bit by bit.
struct Prefetch {
  uintptr_t address;
  int64_t bytes;

  SF_INLINE void step(int steps) {
    const uintptr_t end = address + bytes / steps;
    for (; address < end; address += 64) __builtin_prefetch(reinterpret_cast<void*>(address), 0, 2);
    address = end;
  }
};

template <int N>
void fft(Line* line, Prefetch prefetch) {
  using Fft = TwoPassFft<N>;
#pragma GCC unroll 1
  for (int group = 0; group < Fft::kSecond; ++group) {
    prefetch.step(Fft::kFirst + Fft::kSecond);
    Fft::template first_pass<1>(
        line, group, [&](int n) SF_INLINE_LAMBDA { return line[n]; },
        [](int k) SF_INLINE_LAMBDA { return kRoots<N>.values[k]; });
  }
#pragma GCC unroll 1
  for (int group = 0; group < Fft::kFirst; ++group) {
    prefetch.step(Fft::kFirst + Fft::kSecond);
    Fft::template second_pass<1>(
        line, group, [&](int position, int, const Line& z) SF_INLINE_LAMBDA { line[position] = z; });
  }
}

template <class Pixel>
__attribute__((noinline)) void load_band(const Pixel* pixels, int64_t row_stride, int width,
                                         float offset, Line* line) {
  for (int part = 0; part < 2; ++part, pixels += kLanes * row_stride) {
    for (int x = 0; x < width; x += kLanes) {
      transpose([&](int row) SF_INLINE_LAMBDA { return load(pixels + row * row_stride + x) - offset; },
                [&](int column, Floats values) SF_INLINE_LAMBDA {
                  (part == 0 ? line[x + column].re : line[x + column].im) = values;
                });
    }
  }
}

template <class Pixel, class Stride>
SF_INLINE void pack_band(const Pixel* pixels, int64_t row_stride, Stride column_stride, int width,
                         Pixel* __restrict packed) {
  for (int row = 0; row < kBandRows; ++row, pixels += row_stride, packed += width) {
    for (int x = 0; x < width; ++x) packed[x] = pixels[int64_t(x) * column_stride];
  }
}

template <class Pixel>
void load_strided_band(const Pixel* pixels, const Pixels& layout, int width, float offset,
                       Workspace& work) {
  if (layout.column_stride == 1) {
    return load_band(pixels, layout.row_stride, width, offset, work.line);
  }
  auto* packed = reinterpret_cast<Pixel*>(work.packed_band);
  if (layout.column_stride == 3) {  // channels-last RGB, where a constant stride vectorises
    pack_band(pixels, layout.row_stride, Index<3>{}, width, packed);
  } else {
    pack_band(pixels, layout.row_stride, layout.column_stride, width, packed);
  }
  load_band(packed, width, width, offset, work.line);
}

// Untangles a transformed band into twice each row's frequencies 0 to width / 2 - 1. Frequencies
// 0 and width / 2 are both real, so the second travels as the imaginary part of the first.
__attribute__((noinline)) void store_band(const Line* line, const int* positions, int height,
                                          int width, Line* strip) {
  for_each_block(width / 2, [&](int start) SF_INLINE_LAMBDA {
    Untangled<Floats> rows[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = untangle(line[positions[start + i]], line[positions[width - start - i]]);
    }
    if (start == 0) {
      const Line nyquist = line[positions[width / 2]];
      rows[0].of_real.im = nyquist.re * 2.f;
      rows[0].of_imaginary.im = nyquist.im * 2.f;
    }
    auto move = [&](Line Untangled<Floats>::*half, Floats Line::*part, Line* to) SF_INLINE_LAMBDA {
      transpose([&](int i) SF_INLINE_LAMBDA { return rows[i].*half.*part; },
                [&](int row, Floats values) SF_INLINE_LAMBDA { to[row].*part = values; });
    };
    move(&Untangled<Floats>::of_real, &Line::re, strip);
    move(&Untangled<Floats>::of_real, &Line::im, strip);
    move(&Untangled<Floats>::of_imaginary, &Line::re, strip + kLanes);
    move(&Untangled<Floats>::of_imaginary, &Line::im, strip + kLanes);
    strip += height;
  });
}

// Columns 0 and width / 2 went through the transform as one.
void untangle_edge_columns(const Line* strip, const int* positions, float offset, float gain,
                           const HalfLevels& levels) {
  const int height = levels.height;
  for_each_block(height / 2 + 1, [&](int start) {
    float parts[4][kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      const Line& z = strip[positions[start + lane]];
      const Line& mirror = strip[positions[height - start - lane]];
      parts[0][lane] = z.re[0], parts[1][lane] = z.im[0];
      parts[2][lane] = mirror.re[0], parts[3][lane] = mirror.im[0];
    }
    Untangled<Floats> columns =
        untangle(Line{load(parts[0]), load(parts[1])}, Line{load(parts[2]), load(parts[3])});
    if (start == 0) columns.of_real.re[0] += 4 * offset * height * levels.width;
    const Floats first = level_of(columns.of_real, gain / 2);
    const Floats last = level_of(columns.of_imaginary, gain / 2);
    for (int lane = 0; lane < kLanes; ++lane) {
      const int row = start + lane;
      float *direct = levels.row(row), *mirrored = levels.row(row == 0 ? 0 : height - row);
      direct[0] = mirrored[0] = first[lane];
      direct[levels.width / 2] = mirrored[levels.width / 2] = last[lane];
    }
  });
}

struct Transform {
  void (*run)(Line*, Prefetch);
  int positions[kMaxSide + 1];  // of each frequency, with `side` the same as 0
};

template <int N>
constexpr Transform make_transform() {
  Transform transform{fft<N>, {}};
  for (int k = 0; k < N; ++k) transform.positions[k] = TwoPassFft<N>::position(k);
  return transform;
}

const Transform& transform_of(int side) {
  const Transform* found = nullptr;
  unrolled<kSideCount>([&](auto i) {
    static constexpr Transform kTransform = make_transform<cpu::kFusedSides[decltype(i)::value]>();
    if (side == cpu::kFusedSides[i]) found = &kTransform;
  });
  return *found;
}

template <class Pixel>
void fused_spectrum(const Pixel* pixels, const Pixels& layout, const SpectrumOutput& out,
                    int64_t plane, Workspace& work) {
  const int height = out.height, width = out.width;
  const Transform &rows = transform_of(width), &columns = transform_of(height);
  // Without its centre pixel, a flat plane transforms to exact zeros.
  const float offset = pixels[height / 2 * layout.row_stride + width / 2 * layout.column_stride];
  const int64_t band_bytes = kBandRows * layout.row_stride * sizeof(Pixel);
  const bool is_compact = layout.row_stride <= 4 * width;
  for_each_block<kBandRows>(height, [&](int row) {
    const Pixel* band = pixels + row * layout.row_stride;
    load_strided_band(band, layout, width, offset, work);
    rows.run(work.line, {uintptr_t(band) + band_bytes, is_compact ? band_bytes : 0});
    store_band(work.line, rows.positions, height, width, work.strips + row);
  });

  const HalfLevels levels{height, width, reinterpret_cast<float*>(&work + 1)};
  const float gain = magnitude_gain(layout.is_uint8) / 2;
  Line* strip = work.strips;
  for_each_block(width / 2, [&](int column) {
    const float* share_of_output = out.data + (plane * width + 2 * column) * height;
    columns.run(strip, {uintptr_t(share_of_output), int64_t(sizeof(Line)) * height});
    for (int row = 0; row < height; ++row) {
      store(levels.row(row) + column, level_of(strip[columns.positions[row]], gain));
    }
    strip += height;
  });
  untangle_edge_columns(work.strips, columns.positions, offset, gain, levels);
  store_spectrum(levels, out, plane);
}

int64_t spectrum_scratch_bytes(int height, int width) {
  return sizeof(Workspace) + HalfLevels::bytes(height, width);
}

void spectrum(const Pixels& pixels, const SpectrumOutput& out, int64_t plane, void* scratch) {
  Workspace& work = *static_cast<Workspace*>(scratch);
  const int64_t start = plane_offset(pixels, plane);
  if (pixels.is_uint8) {
    fused_spectrum(static_cast<const uint8_t*>(pixels.data) + start, pixels, out, plane, work);
  } else {
    fused_spectrum(static_cast<const float*>(pixels.data) + start, pixels, out, plane, work);
  }
}

}  // namespace
}  // namespace synthface
