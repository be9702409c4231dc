// The loss over a range of samples: in SIMD vectors for float, one at a time for double.
#pragma once

#include "../common/cmfl_math.h"
#include "simd.h"

namespace synthface {
namespace {

struct WholeVector {
  int64_t index;
  SF_INLINE Floats load(const float* array) const { return synthface::load(array + index); }
  SF_INLINE void store(float* array, Floats values) const {
    synthface::store(array + index, values);
  }
};

struct PartVector {
  int64_t index;
  size_t bytes;
  SF_INLINE Floats load(const float* array) const {
    Floats values{};
    memcpy(&values, array + index, bytes);
    return values;
  }
  SF_INLINE void store(float* array, Floats values) const { memcpy(array + index, &values, bytes); }
  SF_INLINE Floats valid(Floats values) const {
    Floats kept{};
    memcpy(&kept, &values, bytes);
    return kept;
  }
};

// Sums what loss_at(at) returns over samples [begin, end).
template <class Real, class LossAt>
SF_INLINE double sum_losses(int64_t begin, int64_t end, LossAt loss_at) {
  if constexpr (sizeof(Real) == sizeof(float)) {
    Floats sums{};
    for (; begin + kLanes <= end; begin += kLanes) sums = sums + loss_at(WholeVector{begin});
    if (begin < end) {
      const PartVector rest{begin, size_t(end - begin) * sizeof(float)};
      sums = sums + rest.valid(loss_at(rest));
    }
    return sum_lanes(sums);
  } else {
    double sum = 0;
    for (; begin < end; ++begin) sum += loss_at(OneSample<Real>{begin});
    return sum;
  }
}

// Both take their arguments by value, so that no store can alias them.
template <class Real>
double cmfl_forward(CmflInput<Real> in, Real* losses, int64_t begin, int64_t end) {
  return sum_losses<Real>(begin, end, [&](auto at) SF_INLINE_LAMBDA {
    const auto loss = cmfl_at(in, at).loss;
    if (!in.reduce) at.store(losses, loss);
    return loss;
  });
}

template <class Real>
double cmfl_backward(CmflInput<Real> in, CmflGradients<Real> out, int64_t begin, int64_t end) {
  return sum_losses<Real>(
      begin, end, [&](auto at) SF_INLINE_LAMBDA { return store_cmfl_gradients(in, out, at); });
}

}  // namespace
}  // namespace synthface
