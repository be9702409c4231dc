// Float vectors as wide as the compiler flags allow, on GCC's and Clang's vector extensions.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <cfloat>

#include "../common/elementary.h"

namespace synthface {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));

SF_INLINE Floats load(const float* from) {
  Floats vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

SF_INLINE Floats load(const uint8_t* from) {
#if defined(__AVX512F__)
  const auto wide = Ints(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_si128((const __m128i*)from)));
#elif defined(__AVX2__)
  const auto wide = Ints(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from)));
#else
  const Ints wide{from[0], from[1], from[2], from[3]};
#endif
  return __builtin_convertvector(wide, Floats);
}

SF_INLINE void store(float* to, Floats vector) { memcpy(to, &vector, sizeof vector); }

// Stores to an aligned address without reading its cache line first. End with finish_streaming().
SF_INLINE void stream(float* to, Floats vector) {
#if defined(__AVX512F__)
  _mm512_stream_ps(to, vector);
#elif defined(__AVX2__)
  _mm256_stream_ps(to, vector);
#else
  store(to, vector);
#endif
}

SF_INLINE void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

template <class Vector>
SF_INLINE auto sum_lanes(Vector vector) {
  auto sum = vector[0];
  for (int lane = 1; lane < kLanes; ++lane) sum += vector[lane];
  return sum;
}

#ifdef __AVX2__
// The same as the general forms, which GCC turns into a comparison and a blend.
#ifdef __AVX512F__
#define SF_MIN_MAX(which, a, b) _mm512_maskz_##which##_ps(0xffff, a, b)
#else
#define SF_MIN_MAX(which, a, b) _mm256_##which##_ps(a, b)
#endif

template <>
SF_INLINE Floats at_least(Floats value, Floats bound) {
  return SF_MIN_MAX(max, bound, value);
}

template <>
SF_INLINE Floats at_most(Floats value, Floats bound) {
  return SF_MIN_MAX(min, bound, value);
}
#endif

SF_INLINE float lowest_lane(Floats vector) {
  float lowest = vector[0];
  for (int lane = 1; lane < kLanes; ++lane) lowest = at_most(lowest, vector[lane]);
  return lowest;
}

// Adds one to the lanes of `counts` where value < bound.
SF_INLINE Ints count_below(Ints counts, Floats value, Floats bound) {
  if constexpr (kLanes == 16) return value < bound ? counts + 1 : counts;
  return counts - (value < bound);
}

// One bit a lane, set where low <= value < high.
SF_INLINE unsigned lanes_within(Floats value, Floats low, Floats high) {
#if defined(__AVX512F__)
  const auto from_low = _mm512_cmp_ps_mask(value, low, _CMP_GE_OQ);
  return _mm512_mask_cmp_ps_mask(from_low, value, high, _CMP_LT_OQ);
#else
  const Ints within = (value >= low) & (value < high);
#if defined(__AVX2__)
  return _mm256_movemask_ps(Floats(within));
#else
  return sum_lanes(within & Ints{1, 2, 4, 8});
#endif
#endif
}

template <class Pattern, int... Lane>
SF_INLINE Floats shuffle(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pattern::source(Lane)...});
#endif
}

// Lane i of the result is lane Pattern::source(i) of a followed by b.
template <class Pattern>
SF_INLINE Floats shuffle(Floats a, Floats b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanes>{});
}

template <int Distance>
struct Swap {
  static constexpr int source(int lane) { return lane ^ Distance; }
};

template <int Distance = kLanes / 2, class Combine>
SF_INLINE Floats combine_lanes(Floats vector, Combine combine) {
  vector = combine(vector, shuffle<Swap<Distance>>(vector, vector));
  if constexpr (Distance > 1) return combine_lanes<Distance / 2>(vector, combine);
  return vector;
}

SF_INLINE Floats sum_in_every_lane(Floats vector) {
  return combine_lanes(vector, [](Floats a, Floats b) { return a + b; });
}

SF_INLINE Floats highest_in_every_lane(Floats vector) {
  return combine_lanes(vector, [](Floats a, Floats b) { return at_least(a, b); });
}

struct Reverse {
  static constexpr int source(int lane) { return kLanes - 1 - lane; }
};

template <int Parity>
struct EveryOther {
  static constexpr int source(int lane) { return 2 * lane + Parity; }
};

// Within each Span lanes, alternates runs of Run lanes from the low (0) or high (1) Half of a and
// b.
template <int Run, int Span, int Half>
struct Interleave {
  static constexpr int source(int lane) {
    const int run = lane % Span / Run;
    return run % 2 * kLanes + lane / Span * Span + Half * Span / 2 + run / 2 * Run + lane % Run;
  }
};

template <int Distance, int Run, int Span>
SF_INLINE void interleave_rows(Floats (&rows)[kLanes]) {
  unrolled<kLanes>([&](auto i) SF_INLINE_LAMBDA {
    if constexpr ((decltype(i)::value & Distance) == 0) {
      const Floats a = rows[i], b = rows[i + Distance];
      rows[i] = shuffle<Interleave<Run, Span, 0>>(a, b);
      rows[i + Distance] = shuffle<Interleave<Run, Span, 1>>(a, b);
    }
  });
}

// Reads a square tile by read(row) and hands it to write(column, vector).
template <class Read, class Write>
SF_INLINE void transpose(Read read, Write write) {
  Floats rows[kLanes];
  unrolled<kLanes>([&](auto i) SF_INLINE_LAMBDA { rows[i] = read(i); });
  interleave_rows<2, 1, 4>(rows);
  interleave_rows<1, 1, 4>(rows);
  if constexpr (kLanes >= 8) interleave_rows<4, 4, 8>(rows);
  if constexpr (kLanes >= 16) interleave_rows<8, 8, 16>(rows);
  unrolled<kLanes>([&](auto i) SF_INLINE_LAMBDA { write(i, rows[i]); });
}

// Covers [0, count) with blocks of Size, count >= Size. The last block may overlap the one before.
template <int Size = kLanes, class Visit>
SF_INLINE void for_each_block(int count, Visit visit) {
  for (int start = 0; start < count; start += Size) visit(at_most(start, count - Size));
}

template <>
struct Math<Floats> {
  static constexpr float kLn2 = 0.693147181f, kLog2E = 1.44269504f;

  // In every lane.
  static SF_INLINE bool is_zero(Floats x) {
    return lanes_within(x, Floats{}, broadcast<Floats>(FLT_MIN)) == (1u << kLanes) - 1;
  }

  static SF_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

  static SF_INLINE Floats sqrt(Floats x) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
  }

  struct Split {
    Floats exponent, f;
  };

  // |x| = 2^exponent * (1 + f), with 1 + f in [1 / sqrt 2, sqrt 2). Infinity and NaN get an
  // exponent of at least 128.
  static SF_INLINE Split split(Floats x) {
    const Bits from_root_half = (Bits(x) & 0x7fffffffu) + (0x3f800000u - 0x3f3504f3u);
    const Floats exponent = __builtin_convertvector(Ints(from_root_half >> 23) - 127, Floats);
    const Floats mantissa = Floats((from_root_half & 0x7fffffu) + 0x3f3504f3u);
    return {exponent, mantissa - 1.f};
  }

  // A minimax fit with absolute error 2e-06, about what a level can resolve.
  static SF_INLINE Floats log2(Floats x) {
    const auto [exponent, f] = split(x);
    return exponent + f * polynomial(f, 1.44271348f, -0.721131855f, 0.479347995f, -0.367490032f,
                                     0.32215507f, -0.20659184f);
  }

  static SF_INLINE Floats log(Floats x) {
    const auto [exponent, f] = split(x);
    return exponent * kLn2 + log1p_near_zero(f);
  }

  // For x in [0, 1].
  static SF_INLINE Floats log1p(Floats x) {
    const auto halve = x > 0.41421356f;
    return log1p_near_zero(halve ? x * 0.5f - 0.5f : x) + (halve ? Floats{} + kLn2 : Floats{});
  }

  // Both for x <= 0.
  static SF_INLINE Floats exp(Floats x) { return exp_minus(x, 0.f); }
  static SF_INLINE Floats expm1(Floats x) { return exp_minus(x, 1.f); }

  // A minimax fit to the logarithm of the normal tail. The result's absolute error is 5e-7.
  static SF_INLINE Floats gelu(Floats x) {
    const Floats size = at_most(Floats(Bits(x) & 0x7fffffffu), broadcast<Floats>(8.f));
    const Floats tail = exp(polynomial(size, -0.693173261f, -0.797665352f, -0.318842442f,
                                       -0.0359240433f, 0.00491066385f, -0.000328077265f));
    return at_least(x, Floats{}) - size * tail;
  }

 private:
  // Coefficients go in pairs, which halves the chain of dependent operations.
  template <class... Rest>
  static SF_INLINE Floats polynomial(Floats x, float constant, float slope, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) {
      return slope * x + constant;
    } else {
      return polynomial(x, rest...) * (x * x) + (slope * x + constant);
    }
  }

  // A Chebyshev fit for 1 + x in [1 / sqrt 2, sqrt 2], with relative error 6e-8.
  static SF_INLINE Floats log1p_near_zero(Floats x) {
    return x + x * x *
                   polynomial(x, -0.499999971f, 0.333336706f, -0.250011477f, 0.199720497f,
                              -0.165884885f, 0.148347868f, -0.14159647f, 0.0878726553f);
  }

  static SF_INLINE Floats exp_minus(Floats x, float subtrahend) {
    // Adding this rounds to an integer and leaves the biased exponent in the lowest bits.
    constexpr float kRounder = 0x1.8p23f + 127;
    x = at_least(x, broadcast<Floats>(-127 * kLn2));  // whose power of two has the bits of 0
    const Floats rounded = x * kLog2E + kRounder;
    const Floats twos = rounded - kRounder, scale = Floats(Bits(rounded) << 23);
    const Floats r = x - twos * 0x1.63p-1f - twos * -2.12194440e-4f;
    const Floats series =
        r + r * r * polynomial(r, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f);
    return scale * series + (scale - subtrahend);
  }
};

}  // namespace
}  // namespace synthface
