// What the bindings hand to the CPU and CUDA kernels.
#pragma once

#include <cstdint>

namespace synthface {

// The two order statistics between which a percentile is interpolated.
struct Percentile {
  uint32_t rank;
  uint32_t next_rank;
  float fraction;
};

struct SpectrumOutput {
  float* data;  // contiguous (planes, height, width)
  int64_t planes;
  int height;
  int width;
  Percentile percentiles[2];
};

// A (batch, channels, height, width) tensor. Strides count elements.
struct Pixels {
  const void* data;
  bool is_uint8;
  int64_t channels;
  int64_t batch_stride;
  int64_t channel_stride;
  int64_t row_stride;
  int64_t column_stride;
};

// The rfft2 of planes from which `offsets` was subtracted.
struct HalfSpectra {
  const float* data;     // contiguous (planes, height, width / 2 + 1, 2)
  const float* offsets;  // one a plane
  bool is_uint8;         // whether white was 255 rather than 1
};

template <class Real>
struct CmflInput {
  const Real* a;
  const Real* b;
  const Real* target;
  const Real* joint;  // may be null
  int64_t count;
  Real alpha_0;
  Real alpha_1;
  Real gamma;
  Real lam;
  double scale;  // 1 / count for a mean, otherwise 1
  bool reduce;
};

template <class Real>
struct CmflGradients {
  const Real* upstream;  // one value if the loss was reduced, otherwise one a sample
  Real* a;
  Real* b;
  Real* joint;  // null without joint logits
};

inline SpectrumOutput make_spectrum_output(float* data, int64_t planes, int height, int width,
                                           double low, double high) {
  const uint32_t last = uint32_t(height) * uint32_t(width) - 1;
  auto locate = [last](double percent) {
    const double position = percent / 100 * last;
    const auto rank = uint32_t(position);
    return Percentile{rank, position > rank ? rank + 1 : rank, float(position - rank)};
  };
  return {data, planes, height, width, {locate(low), locate(high)}};
}

}  // namespace synthface
