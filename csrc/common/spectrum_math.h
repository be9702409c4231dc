// The spectrum's per-element maths.
//
// Normalising cancels any scale and shift of the logarithm, so the kernels work on
//   level = log2(1 + magnitude / floor) + 32.
// A finite level lies in [32, 128), where floats sort like their bits and only 24 bits differ.
#pragma once

#include "arguments.h"
#include "fft.h"

namespace synthface {
namespace {

constexpr float kMagnitudeFloor = 1e-3f;
constexpr float kMinLevelRange = 1e-4f * 1.44269504f;
constexpr float kLowestLevel = 32;
constexpr float kNonFiniteLevel = 127;  // a squared magnitude overflows at level 106

// Turns the magnitude of a transform of raw pixel values into multiples of the floor.
SF_INLINE float magnitude_gain(bool is_uint8) {
  return is_uint8 ? 1 / (255 * kMagnitudeFloor) : 1 / kMagnitudeFloor;
}

// 1 + magnitude / floor. Explicit multiply-adds make every evaluation of it round alike.
template <class T>
SF_INLINE T amplitude_of(const Complex<T>& z, float gain) {
  using M = Math<T>;
  const T magnitude = M::sqrt(M::multiply_add(z.re, z.re, z.im * z.im));
  return M::multiply_add(magnitude, broadcast<T>(gain), broadcast<T>(1.f));
}

template <class T>
SF_INLINE T level_of(T amplitude) {
  return Math<T>::log2(amplitude) + kLowestLevel;
}

template <class T>
SF_INLINE T level_of(const Complex<T>& z, float gain) {
  return level_of(amplitude_of(z, gain));
}

// Whether a column of a half spectrum also stands for a mirrored column of the full one.
SF_INLINE bool has_mirror(int column, int width) { return column != 0 && 2 * column != width; }

// Where fftshift puts a frequency in [0, size], with size the same as 0.
SF_INLINE int shifted(int frequency, int size) {
  const int wrap = size - size / 2;
  return frequency < wrap ? frequency + size / 2 : frequency - wrap;
}

SF_INLINE int64_t plane_offset(const Pixels& pixels, int64_t plane) {
  return plane / pixels.channels * pixels.batch_stride +
         plane % pixels.channels * pixels.channel_stride;
}

// Maps the low percentile to -1 and the high one to 1.
struct Normaliser {
  float low;
  float gain;

  template <class T>
  SF_INLINE T operator()(T level) const {
    return at_most(at_least((level - low) * gain - 1.f, broadcast<T>(-1.f)), broadcast<T>(1.f));
  }
};

// levels[p] holds the levels at percentile p's rank and next rank.
SF_INLINE Normaliser make_normaliser(const float (&levels)[2][2], const SpectrumOutput& out) {
  const float low = levels[0][0] + (levels[0][1] - levels[0][0]) * out.percentiles[0].fraction;
  const float high = levels[1][0] + (levels[1][1] - levels[1][0]) * out.percentiles[1].fraction;
  return {low, 2 / at_least(high - low, kMinLevelRange)};
}

SF_INLINE Normaliser nan_normaliser() { return {NAN, NAN}; }

}  // namespace
}  // namespace synthface
