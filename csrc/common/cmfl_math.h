// The loss and its gradient for one sample, or for one SIMD vector of samples.
#pragma once

#include "arguments.h"
#include "elementary.h"

namespace synthface {
namespace {

template <class T>
struct Head {
  T entropy;
  T slope;  // of the cross entropy, with respect to the logit
  T hit;    // p_t = exp(-entropy)
  T miss;   // 1 - p_t, accurate when it is small
};

// The cross entropy is linear + log(1 + odds), with the odds of the less likely class.
template <class Real, class T>
SF_INLINE Head<T> make_head(T logit, T target, bool is_hard) {
  const auto positive = logit > Real(0);
  const T odds = Math<T>::exp(positive ? -logit : logit);
  const T likely = Real(1) / (Real(1) + odds), unlikely = odds * likely;
  const T far_slope = positive ? Real(1) - target : -target;
  const T linear = far_slope * logit;
  const T entropy = linear + Math<T>::log1p(odds);
  const T slope = far_slope + (positive ? -unlikely : unlikely);
  if (is_hard) {  // the same as below for targets 0 and 1, without the exponential
    const auto is_right = far_slope == Real(0);
    return {entropy, slope, is_right ? likely : unlikely, is_right ? unlikely : likely};
  }
  return {entropy, slope, Math<T>::exp(-linear) * likely,
          unlikely - Math<T>::expm1(-linear) * likely};
}

template <class T, class Real>
SF_INLINE T power(T base, Real exponent) {
  if (exponent <= 8 && exponent == Real(int(exponent))) {
    T product = broadcast<T>(Real(1));
    for (int i = 0; i < int(exponent); ++i) product *= base;
    return product;
  }
  return Math<T>::exp(Math<T>::log(base) * exponent);
}

// (1 - w)^gamma * CE of one branch, and its derivatives by both branches' cross entropies.
template <class T>
struct FocalTerm {
  T value, by_own, by_other;
};

// The shares are each branch's p_t over the sum of both.
template <class T, class Real>
SF_INLINE FocalTerm<T> focal_term(const Head<T>& own, const Head<T>& other, T own_share,
                                  T other_share, Real gamma) {
  const T w = Real(2) * own_share * other.hit * other.hit;
  // A sum of positive terms: subtracting w from 1 would cancel when both branches are right.
  T rest = other.miss + other.hit * (own_share * other.miss + other_share * own.miss);
  rest = at_most(at_least(rest, broadcast<T>(Real(1e-18))), broadcast<T>(Real(1)));
  const T weight = power(rest, gamma);
  const T through_w = gamma * (weight * w) * (own.entropy / rest);
  return {weight * own.entropy, weight + through_w * other_share,
          through_w * (Real(1) + own_share)};
}

template <class T>
struct CmflSample {
  T loss, grad_a, grad_b, grad_joint;
};

// The compiler drops whichever results a caller leaves unused.
template <class T, class Real>
SF_INLINE CmflSample<T> cmfl_sample(T logit_a, T logit_b, T target, T logit_joint,
                                    const CmflInput<Real>& in) {
  const T softness = target * (Real(1) - target);
  const bool is_hard = Math<T>::is_zero(softness);
  if (!is_hard) target = softness >= Real(0) ? target : broadcast<T>(Real(NAN));
  const Head<T> a = make_head<Real>(logit_a, target, is_hard);
  const Head<T> b = make_head<Real>(logit_b, target, is_hard);
  // The shares stop mattering long before both p_t fall to this bound.
  const T inverse_sum = Real(1) / at_least(a.hit + b.hit, broadcast<T>(Real(1e-30)));
  const T share_a = a.hit * inverse_sum, share_b = b.hit * inverse_sum;
  const FocalTerm<T> term_a = focal_term(a, b, share_a, share_b, in.gamma);
  const FocalTerm<T> term_b = focal_term(b, a, share_b, share_a, in.gamma);
  const T alpha =
      (in.alpha_0 * (Real(1) - target) + in.alpha_1 * target) * (in.joint ? in.lam : Real(1));
  CmflSample<T> sample{alpha * (term_a.value + term_b.value),
                       alpha * (term_a.by_own + term_b.by_other) * a.slope,
                       alpha * (term_b.by_own + term_a.by_other) * b.slope, T{}};
  if (in.joint) {
    const Head<T> joint = make_head<Real>(logit_joint, target, is_hard);
    sample.loss += (1 - in.lam) * joint.entropy;
    sample.grad_joint = (1 - in.lam) * joint.slope;
  }
  return sample;
}

// `at` reads and writes the samples at one place of an array: at.load(array), at.store(array, x).
template <class Real, class At>
SF_INLINE auto cmfl_at(const CmflInput<Real>& in, At at) {
  const auto a = at.load(in.a);
  return cmfl_sample(a, at.load(in.b), at.load(in.target), in.joint ? at.load(in.joint) : a, in);
}

// Returns the loss.
template <class Real, class At>
SF_INLINE auto store_cmfl_gradients(const CmflInput<Real>& in, const CmflGradients<Real>& out,
                                    At at) {
  const auto sample = cmfl_at(in, at);
  using T = decltype(sample.loss);
  const T upstream =
      in.reduce ? broadcast<T>(*out.upstream * Real(in.scale)) : at.load(out.upstream);
  at.store(out.a, upstream * sample.grad_a);
  at.store(out.b, upstream * sample.grad_b);
  if (in.joint) at.store(out.joint, upstream * sample.grad_joint);
  return sample.loss;
}

template <class Real>
struct OneSample {
  int64_t index;
  SF_INLINE Real load(const Real* array) const { return array[index]; }
  SF_INLINE void store(Real* array, Real value) const { array[index] = value; }
};

}  // namespace
}  // namespace synthface
