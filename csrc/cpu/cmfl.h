// The loss over a range of samples: in SIMD vectors for float, one at a time for double.
#pragma once

#include "../common/cmfl_math.h"
#include "simd.h"

namespace synthface {
namespace {

struct WholeVector {
  int64_t index;
  SF_INLINE Floats load(const float* array) const { return synthface::load(array + index); }
  SF_INLINE void store(float* array, Floats values) const { synthface::store(array + index, values); }
  SF_INLINE Floats valid(Floats values) const { return values; }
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

template <class Visit>
SF_INLINE void for_each_vector(int64_t begin, int64_t end, Visit visit) {
  for (; begin + kLanes <= end; begin += kLanes) visit(WholeVector{begin});
  if (begin < end) visit(PartVector{begin, size_t(end - begin) * sizeof(float)});
}

double cmfl_forward(const CmflInput<float>& input, float* losses, int64_t begin, int64_t end) {
  const CmflInput<float> in = input;  // a copy, which stores cannot alias
  Floats sums{};
  for_each_vector(begin, end, [&](auto at) SF_INLINE_LAMBDA {
    const Floats loss = cmfl_at(in, at).loss;
    sums += at.valid(loss);
    if (!in.reduce) at.store(losses, loss);
  });
  return sum_lanes(sums);
}

void cmfl_backward(const CmflInput<float>& input, const CmflGradients<float>& out, int64_t begin,
                   int64_t end) {
  const CmflInput<float> in = input;
  for_each_vector(begin, end, [&](auto at) SF_INLINE_LAMBDA { store_cmfl_gradients(in, out, at); });
}

double cmfl_forward(const CmflInput<double>& in, double* losses, int64_t begin, int64_t end) {
  double sum = 0;
  for (int64_t i = begin; i < end; ++i) {
    const double loss = cmfl_at(in, OneSample<double>{i}).loss;
    sum += loss;
    if (!in.reduce) losses[i] = loss;
  }
  return sum;
}

void cmfl_backward(const CmflInput<double>& in, const CmflGradients<double>& out, int64_t begin,
                   int64_t end) {
  for (int64_t i = begin; i < end; ++i) store_cmfl_gradients(in, out, OneSample<double>{i});
}

}  // namespace
}  // namespace synthface
