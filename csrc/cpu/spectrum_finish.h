// Everything after the FFT, for a plane of any size.
#pragma once

#include "percentiles.h"

namespace synthface {
namespace {

// Writes `count` normalised levels, in reverse order if Mirrored.
template <bool Mirrored>
SF_INLINE void store_run(const float* levels, int count, Normaliser normalise, float* out) {
  if (count < kLanes) {
    for (int i = 0; i < count; ++i) out[i] = normalise(levels[Mirrored ? count - 1 - i : i]);
    return;
  }
  for_each_block(count, [&](int i) SF_INLINE_LAMBDA {
    const Floats values = normalise(load(levels + (Mirrored ? count - kLanes - i : i)));
    store(out + i, Mirrored ? shuffle<Reverse>(values, values) : values);
  });
}

void store_spectrum(const HalfLevels levels, const SpectrumOutput& out, int64_t plane) {
  const Normaliser normalise = PercentileFinder(levels).find(out);
  const int height = out.height, width = out.width;
  float* data = out.data + plane * height * width;
  for (int row = 0; row < height; ++row) {
    float* line = data + int64_t(shifted(row, height)) * width;
    store_run<true>(levels.row(row == 0 ? 0 : height - row) + 1, width / 2, normalise, line);
    store_run<false>(levels.row(row), width - width / 2, normalise, line + width / 2);
  }
}

SF_INLINE Floats levels_of_pairs(const float* pairs, float gain) {
  const Floats a = load(pairs), b = load(pairs + kLanes);
  return level_of(Complex<Floats>{shuffle<EveryOther<0>>(a, b), shuffle<EveryOther<1>>(a, b)}, gain);
}

// The scalar logarithm would pass NaN on to the search for percentiles; this one cannot.
SF_INLINE float level_of_one(float re, float im, float gain) {
  return level_of(Complex<Floats>{broadcast<Floats>(re), broadcast<Floats>(im)}, gain)[0];
}

void finish_spectrum(const HalfSpectra& half, const SpectrumOutput& out, int64_t plane,
                     void* scratch) {
  const HalfLevels levels{out.height, out.width, static_cast<float*>(scratch)};
  const int64_t count = levels.count();
  const float* pairs = half.data + 2 * plane * count;
  const float gain = magnitude_gain(half.is_uint8);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    store(levels.data + i, levels_of_pairs(pairs + 2 * i, gain));
  }
  for (; i < count; ++i) levels.data[i] = level_of_one(pairs[2 * i], pairs[2 * i + 1], gain);
  const float offset_sum = half.offsets[plane] * out.height * out.width;
  levels.data[0] = level_of_one(pairs[0] + offset_sum, pairs[1], gain);
  store_spectrum(levels, out, plane);
}

}  // namespace
}  // namespace synthface
