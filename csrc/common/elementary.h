// Elementary functions under one name for float, double and (in cpu/simd.h) SIMD vectors.
//
// Kernel code sits in unnamed namespaces: it is compiled once for each instruction set, and the
// linker must never swap one copy for another.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __CUDACC__
#define SF_INLINE __device__ __forceinline__
#define SF_CONSTEXPR __host__ __device__ constexpr
#define SF_INLINE_LAMBDA
#else
#define SF_INLINE inline __attribute__((always_inline))
#define SF_CONSTEXPR constexpr
#define SF_INLINE_LAMBDA __attribute__((always_inline))
#endif

namespace synthface {
namespace {

template <class To, class From>
SF_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T, class Scalar>
SF_INLINE T broadcast(Scalar value) {
  return value - T{};
}

// Both return `value` when it is NaN.
template <class T>
SF_INLINE T at_least(T value, T bound) {
  return bound > value ? bound : value;
}

template <class T>
SF_INLINE T at_most(T value, T bound) {
  return bound < value ? bound : value;
}

template <class T>
struct Math;

template <>
struct Math<double> {
  static SF_INLINE bool is_zero(double x) { return x == 0; }
  static SF_INLINE double exp(double x) { return ::exp(x); }
  static SF_INLINE double expm1(double x) { return ::expm1(x); }
  static SF_INLINE double log(double x) { return ::log(x); }
  static SF_INLINE double log1p(double x) { return ::log1p(x); }
};

template <>
struct Math<float> {
  static SF_INLINE bool is_zero(float x) { return x == 0; }
  static SF_INLINE float exp(float x) { return expf(x); }
  static SF_INLINE float expm1(float x) { return expm1f(x); }
  static SF_INLINE float log(float x) { return logf(x); }
  static SF_INLINE float log1p(float x) { return log1pf(x); }
  static SF_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
#ifdef __CUDA_ARCH__
  // One instruction each; their error is below the resolution of a spectrum level.
  static SF_INLINE float sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static SF_INLINE float log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
#else
  static SF_INLINE float sqrt(float x) { return sqrtf(x); }
  static SF_INLINE float log2(float x) { return log2f(x); }
#endif
};

template <int I>
struct Index {
  static constexpr int value = I;
  SF_CONSTEXPR operator int() const { return I; }
};

template <class Body, int... I>
SF_INLINE void unrolled(Body body, std::integer_sequence<int, I...>) {
  (body(Index<I>{}), ...);
}

// Calls body(0) ... body(Count - 1) with compile-time indices, so that arrays stay in registers.
template <int Count, class Body>
SF_INLINE void unrolled(Body body) {
  unrolled(body, std::make_integer_sequence<int, Count>{});
}

}  // namespace
}  // namespace synthface
