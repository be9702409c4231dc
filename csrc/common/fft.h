// FFT butterflies on values held in registers. T is a float on CUDA and a SIMD vector on the CPU.
#pragma once

#include "elementary.h"

namespace synthface {
namespace {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

template <class T>
SF_INLINE Complex<T> operator+(const Complex<T>& a, const Complex<T>& b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
SF_INLINE Complex<T> operator-(const Complex<T>& a, const Complex<T>& b) {
  return {a.re - b.re, a.im - b.im};
}

template <class T>
SF_INLINE Complex<T> operator*(const Complex<T>& a, const Complex<float>& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class T>
SF_INLINE Complex<T> times_minus_i(const Complex<T>& a) {
  return {a.im, -a.re};
}

// exp(-2 pi i k / n), from its power series so that the compiler can evaluate it.
SF_CONSTEXPR Complex<float> unit_root(int k, int n) {
  const double angle = -2 * 3.14159265358979323846 * (k % n) / n;
  double sums[2] = {0, 0};
  double term = 1;
  for (int power = 0; power < 48; ++power) {
    sums[power % 2] += power % 4 < 2 ? term : -term;
    term *= angle / (power + 1);
  }
  return {float(sums[0]), float(sums[1])};
}

template <int K, int N, class T>
SF_INLINE Complex<T> times_root(const Complex<T>& a) {
  if constexpr (K == 0) {
    return a;
  } else if constexpr (4 * K == N) {
    return times_minus_i(a);
  } else {
    constexpr Complex<float> root = unit_root(K, N);
    return a * Complex<float>{root.re, root.im};
  }
}

template <int N, class T>
SF_INLINE void dft(Complex<T> (&x)[N]);

// Inputs j and N - j share their cosine, and so do outputs k and N - k.
template <int N, class T>
SF_INLINE void dft_odd(Complex<T> (&x)[N]) {
  Complex<T> sums[N / 2], differences[N / 2];
  const Complex<T> first = x[0];
  unrolled<N / 2>([&](auto j) SF_INLINE_LAMBDA {
    sums[j] = x[j + 1] + x[N - 1 - j];
    differences[j] = x[j + 1] - x[N - 1 - j];
    x[0] = x[0] + sums[j];
  });
  unrolled<N / 2>([&](auto k) SF_INLINE_LAMBDA {
    Complex<T> even = first, odd;
    unrolled<N / 2>([&](auto j) SF_INLINE_LAMBDA {
      constexpr int kJ = decltype(j)::value, kK = decltype(k)::value;
      constexpr Complex<float> root = unit_root((kJ + 1) * (kK + 1), N);
      const Complex<T> sine_term{differences[j].im * -root.im, differences[j].re * root.im};
      even = even + Complex<T>{sums[j].re * root.re, sums[j].im * root.re};
      odd = kJ == 0 ? sine_term : odd + sine_term;
    });
    x[k + 1] = even + odd;
    x[N - 1 - k] = even - odd;
  });
}

// Cooley-Tukey, or, for a power of two A and an odd B, Good-Thomas, which needs no twiddles.
template <int A, int B, class T>
SF_INLINE void dft_composite(Complex<T> (&x)[A * B]) {
  constexpr int N = A * B;
  constexpr bool kCoprime = B % 2 == 1;
  Complex<T> rows[A][B];
  unrolled<B>([&](auto b) SF_INLINE_LAMBDA {
    Complex<T> column[A];
    unrolled<A>([&](auto a)
                    SF_INLINE_LAMBDA { column[a] = x[(a * B + b * (kCoprime ? A : 1)) % N]; });
    dft(column);
    unrolled<A>([&](auto a) SF_INLINE_LAMBDA {
      constexpr int kTwiddle = kCoprime ? 0 : decltype(a)::value * decltype(b)::value;
      rows[a][b] = times_root<kTwiddle, N>(column[a]);
    });
  });
  unrolled<A>([&](auto a) SF_INLINE_LAMBDA { dft(rows[a]); });
  unrolled<N>([&](auto k) SF_INLINE_LAMBDA { x[k] = rows[k % A][kCoprime ? k % B : k / A]; });
}

// An in-place DFT, in natural order.
template <int N, class T>
SF_INLINE void dft(Complex<T> (&x)[N]) {
  if constexpr (N == 2) {
    const Complex<T> first = x[0];
    x[0] = first + x[1];
    x[1] = first - x[1];
  } else if constexpr (N % 2 == 1) {
    dft_odd(x);
  } else {
    constexpr int kRadix = N % 4 == 0 && N > 4 ? 4 : 2;
    dft_composite<kRadix, N / kRadix>(x);
  }
}

// A long in-place transform in two passes, whose groups are independent of each other.
template <int N>
struct TwoPassFft {
  static constexpr int kFirst = N % 16 == 0 ? 16 : 8;
  static constexpr int kSecond = N / kFirst;
  static_assert(kFirst * kSecond == N);

  // Where a frequency lies after both passes.
  static SF_CONSTEXPR int position(unsigned frequency) {
    return frequency % kFirst * kSecond + frequency / kFirst;
  }

  // One of kSecond groups. load(n) is input n, and root(k) is exp(-2 pi i k / N).
  template <int Stride, class T, class Load, class Root>
  static SF_INLINE void first_pass(Complex<T>* line, int group, Load load, Root root) {
    Complex<T> x[kFirst];
    unrolled<kFirst>([&](auto i) SF_INLINE_LAMBDA { x[i] = load(i * kSecond + group); });
    dft(x);
    unrolled<kFirst>([&](auto i) SF_INLINE_LAMBDA {
      line[(i * kSecond + group) * Stride] = i == 0 ? x[i] : x[i] * root(i * group);
    });
  }

  // One of kFirst groups. Calls emit(position, frequency, value) for each output.
  template <int Stride, class T, class Emit>
  static SF_INLINE void second_pass(const Complex<T>* line, int group, Emit emit) {
    Complex<T> x[kSecond];
    const int start = group * kSecond;
    unrolled<kSecond>([&](auto i) SF_INLINE_LAMBDA { x[i] = line[(start + i) * Stride]; });
    dft(x);
    unrolled<kSecond>([&](auto i) SF_INLINE_LAMBDA { emit(start + i, group + i * kFirst, x[i]); });
  }
};

template <class T>
struct Untangled {
  Complex<T> of_real, of_imaginary;
};

// From the transform of p + iq at frequencies k and -k: twice the transforms of p and q at k.
template <class T>
SF_INLINE Untangled<T> untangle(const Complex<T>& z, const Complex<T>& mirror) {
  return {{z.re + mirror.re, z.im - mirror.im}, {z.im + mirror.im, mirror.re - z.re}};
}

}  // namespace
}  // namespace synthface
