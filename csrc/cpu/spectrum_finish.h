// Everything after the FFT, for a plane of any size.
#pragma once

#include "percentiles.h"

namespace synthface {
namespace {

// An output that is too large to stay in the cache is better written around it.
bool is_streamed(const SpectrumOutput& out) {
  return out.planes * out.height * out.width >= 4 << 20 && out.width % 32 == 0 &&
         uintptr_t(out.data) % 64 == 0;
}

// Writes `count` normalised levels, in reverse order if Mirrored.
template <bool Mirrored>
SF_INLINE void store_run(const float* levels, int count, Normaliser normalise, bool streamed,
                         float* out) {
  if (count < kLanes) {
    for (int i = 0; i < count; ++i) out[i] = normalise(levels[Mirrored ? count - 1 - i : i]);
    return;
  }
  for_each_block(count, [&](int i) SF_INLINE_LAMBDA {
    Floats values = normalise(load(levels + (Mirrored ? count - kLanes - i : i)));
    if (Mirrored) values = shuffle<Reverse>(values, values);
    streamed ? stream(out + i, values) : store(out + i, values);
  });
}

// Turns amplitudes into levels in place, and returns their range.
Range take_logarithms(const HalfLevels levels) {
  pad(levels.data, levels.count(), levels.data[0]);
  Floats low = broadcast<Floats>(INFINITY), high{};
  for (int64_t i = 0, end = padded(levels.count()); i < end; i += 2 * kLanes) {
    const Floats a = level_of(load(levels.data + i)), b = level_of(load(levels.data + i + kLanes));
    store(levels.data + i, a);
    store(levels.data + i + kLanes, b);
    low = at_most(low, at_most(a, b));
    high = at_least(high, at_least(a, b));
  }
  return {lowest_lane(low), -lowest_lane(-high)};
}

// Takes amplitudes in `levels`.
void store_spectrum(const HalfLevels levels, const SpectrumOutput& out, int64_t plane) {
  const Range range = take_logarithms(levels);
  const Normaliser normalise = range.highest < kNonFiniteLevel
                                   ? PercentileFinder(levels).find(range, out)
                                   : nan_normaliser();
  const int height = out.height, width = out.width;
  const bool streamed = is_streamed(out);
  float* data = out.data + plane * height * width;
  for (int row = 0; row < height; ++row) {
    float* line = data + int64_t(shifted(row, height)) * width;
    store_run<true>(levels.row(row == 0 ? 0 : height - row) + 1, width / 2, normalise, streamed,
                    line);
    store_run<false>(levels.row(row), width - width / 2, normalise, streamed, line + width / 2);
  }
  if (streamed) finish_streaming();
}

SF_INLINE Complex<Floats> load_complex(const float* pairs) {
  const Floats a = load(pairs), b = load(pairs + kLanes);
  return {shuffle<EveryOther<0>>(a, b), shuffle<EveryOther<1>>(a, b)};
}

void finish_spectrum(const HalfSpectra& half, const SpectrumOutput& out, int64_t plane,
                     void* scratch) {
  const HalfLevels levels{out.height, out.width, static_cast<float*>(scratch)};
  const int64_t count = levels.count();
  const float* pairs = half.data + 2 * plane * count;
  const float gain = magnitude_gain(half.is_uint8);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    store(levels.data + i, amplitude_of(load_complex(pairs + 2 * i), gain));
  }
  for (; i < count; ++i)
    levels.data[i] = amplitude_of<float>({pairs[2 * i], pairs[2 * i + 1]}, gain);
  const float offset_sum = half.offsets[plane] * out.height * out.width;
  levels.data[0] = amplitude_of<float>({pairs[0] + offset_sum, pairs[1]}, gain);
  store_spectrum(levels, out, plane);
}

}  // namespace
}  // namespace synthface
