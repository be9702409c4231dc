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
  Complex<float> edge[kMaxSide];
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

// Calls emit(position, frequency, value) for each output.
template <int N, class Emit>
void fft(Line* line, Prefetch prefetch, Emit emit) {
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
    Fft::template second_pass<1>(line, group, emit);
  }
}

template <int N>
void transform_rows(Line* line, Prefetch prefetch) {
  fft<N>(line, prefetch,
         [=](int position, int, const Line& z) SF_INLINE_LAMBDA { line[position] = z; });
}

// Writes amplitudes, and keeps the first lane's complex values in `edge`.
template <int N>
void transform_columns(Line* strip, Prefetch prefetch, float gain, float* amplitudes, int pitch,
                       Complex<float>* edge) {
  fft<N>(strip, prefetch, [=](int, int row, const Line& z) SF_INLINE_LAMBDA {
    store(amplitudes + row * pitch, amplitude_of(z, gain));
    if (edge) edge[row] = {z.re[0], z.im[0]};
  });
}

template <class Pixel>
__attribute__((noinline)) void load_band(const Pixel* pixels, int64_t row_stride, int width,
                                         float offset, Line* line) {
  for (int part = 0; part < 2; ++part, pixels += kLanes * row_stride) {
    for (int x = 0; x < width; x += kLanes) {
      transpose([&](int row)
                    SF_INLINE_LAMBDA { return load(pixels + row * row_stride + x) - offset; },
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
void untangle_edge_columns(const Complex<float>* edge, float offset, float gain,
                           const HalfLevels& levels) {
  const int height = levels.height, last = levels.width / 2;
  for (int row = 0; row <= height / 2; ++row) {
    const int mirror = row == 0 ? 0 : height - row;
    Untangled<float> columns = untangle(edge[row], edge[mirror]);
    if (row == 0) columns.of_real.re += 4 * offset * height * levels.width;
    levels.row(row)[0] = levels.row(mirror)[0] = amplitude_of(columns.of_real, gain / 2);
    levels.row(row)[last] = levels.row(mirror)[last] = amplitude_of(columns.of_imaginary, gain / 2);
  }
}

struct Transform {
  decltype(&transform_rows<kMaxSide>) rows;
  decltype(&transform_columns<kMaxSide>) columns;
  int positions[kMaxSide + 1];  // of each frequency, with `side` the same as 0
};

template <int N>
constexpr Transform make_transform() {
  Transform transform{transform_rows<N>, transform_columns<N>, {}};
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
  const Transform &across = transform_of(width), &down = transform_of(height);
  // Without its centre pixel, a flat plane transforms to exact zeros.
  const float offset = pixels[height / 2 * layout.row_stride + width / 2 * layout.column_stride];
  const int64_t band_bytes = kBandRows * layout.row_stride * sizeof(Pixel);
  const bool is_compact = layout.row_stride <= 4 * width;
  for_each_block<kBandRows>(height, [&](int row) {
    const Pixel* band = pixels + row * layout.row_stride;
    load_strided_band(band, layout, width, offset, work);
    across.rows(work.line, {uintptr_t(band) + band_bytes, is_compact ? band_bytes : 0});
    store_band(work.line, across.positions, height, width, work.strips + row);
  });

  const HalfLevels levels{height, width, reinterpret_cast<float*>(&work + 1)};
  const float gain = magnitude_gain(layout.is_uint8) / 2;
  const int64_t share_bytes = is_streamed(out) ? 0 : sizeof(Line) * height;
  Line* strip = work.strips;
  for_each_block(width / 2, [&](int column) {
    const float* share_of_output = out.data + (plane * width + 2 * column) * height;
    down.columns(strip, {uintptr_t(share_of_output), share_bytes}, gain, levels.data + column,
                 levels.pitch(), column == 0 ? work.edge : nullptr);
    strip += height;
  });
  untangle_edge_columns(work.edge, offset, gain, levels);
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
