// Matrix products in 16-bit integers, which run at twice the speed of float32.
//
// Every row and column is scaled to the same Euclidean length. By Cauchy-Schwarz no sum can then
// overflow, whatever the values, and each value keeps about 12 bits where bfloat16 keeps 8.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace synthface::cpu {
namespace {

// A lane holds the values k and k + kLanes of a chunk. A tile of sums fills the registers.
constexpr int kChunk = 2 * kLanes, kTileRows = kLanes == 16 ? 13 : 6, kPanel = 2 * kLanes;
constexpr float kLength = 32000;  // Rounding cannot take this past 32767.

// The left factor, as [tile][chunk][row of the tile].
struct Rows {
  Ints* pairs;
  float* scales;
  int depth;
};

// The right factor, as [panel][chunk][lane][half of the panel].
struct Columns {
  Ints* pairs;
  float* scales;
  int depth;
};

SF_INLINE Ints add_products(Ints sums, Ints a, Ints b) {
  // With intrinsics, GCC copies every sum to another register and back.
#ifdef __AVX512VNNI__
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
  const auto products = _mm256_madd_epi16(__m256i(a), __m256i(b));
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(products));
#endif
  return sums;
}

SF_INLINE Ints paired(Floats first, Floats second) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  return Ints((Bits(first + kRounder) & 0xffffu) | Bits(second + kRounder) << 16);
}

SF_INLINE Ints paired(const float* chunk, float factor) {
  return paired(load(chunk) * factor, load(chunk + kLanes) * factor);
}

SF_INLINE Floats scale_for(Floats squares) {
  return Math<Floats>::sqrt(squares + 1e-30f) * (1 / kLength);
}

SF_INLINE float scale_of(const float* values, int depth) {
  Floats even{}, odd{};
  for (int k = 0; k < depth; k += kChunk) {
    even += load(values + k) * load(values + k);
    odd += load(values + k + kLanes) * load(values + k + kLanes);
  }
  return scale_for(sum_in_every_lane(even + odd))[0];
}

SF_INLINE void set_row(Rows rows, int row, const float* values) {
  const float factor = 1 / (rows.scales[row] = scale_of(values, rows.depth));
  Ints* to = rows.pairs + row / kTileRows * kTileRows * (rows.depth / kChunk) + row % kTileRows;
  for (int k = 0; k < rows.depth; k += kChunk, to += kTileRows) *to = paired(values + k, factor);
}

SF_INLINE Ints* half_panel(Columns columns, int column) {
  return columns.pairs + int64_t(column / kPanel) * columns.depth + column % kPanel / kLanes;
}

// Each of `count` rows of `values` becomes a column. The last one is repeated to fill its panel.
void set_columns_from_rows(Columns columns, const float* values, int64_t stride, int count) {
  for (int first = 0; first < round_up(count, kPanel); first += kLanes) {
    const float* from[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      from[lane] = values + at_most(first + lane, count - 1) * stride;
      columns.scales[first + lane] = scale_of(from[lane], columns.depth);
    }
    const Floats factors = 1 / load(columns.scales + first);
    Ints* to = half_panel(columns, first);
    for (int k = 0; k < columns.depth; k += kChunk) {
      transpose([&](int lane) { return Floats(paired(from[lane] + k, factors[lane])); },
                [&](int lane, Floats pairs) { to[k + 2 * lane] = Ints(pairs); });
    }
  }
}

// `values` has `count` columns and `depth` rows; zeros follow them up to columns.depth.
void set_columns(Columns columns, const float* values, int64_t stride, int count, int depth) {
  for (int first = 0; first < count; first += kLanes) {
    const auto at = [&](int k) { return k < depth ? load(values + k * stride + first) : Floats{}; };
    Floats squares{};
    for (int k = 0; k < depth; ++k) squares += at(k) * at(k);
    store(columns.scales + first, scale_for(squares));
    const Floats factors = 1 / load(columns.scales + first);
    Ints* to = half_panel(columns, first);
    for (int k = 0; k < columns.depth; k += kChunk) {
      for (int lane = 0; lane < kLanes; ++lane) {
        to[k + 2 * lane] = paired(at(k + lane) * factors, at(k + kLanes + lane) * factors);
      }
    }
  }
}

// Not inlined, so that the caller's values cannot push the sums out of the registers.
__attribute__((noinline)) void multiply_tile(const Ints* tile, const Ints* panel, int depth,
                                             const char* upcoming, Ints (&out)[kTileRows][2]) {
  Ints sums[kTileRows][2] = {};
  for (int k = 0; k < depth; k += kChunk, tile += kTileRows) {
    const auto* left = reinterpret_cast<const int32_t*>(tile);
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane, panel += 2) {
      if (lane % 4 == 0) __builtin_prefetch(upcoming += 64, 0, 2);
      const Ints low = panel[0], high = panel[1];
      unrolled<kTileRows>([&](auto row) SF_INLINE_LAMBDA {
        const Ints pair = broadcast<Ints>(left[row * kLanes + lane]);
        sums[row][0] = add_products(sums[row][0], pair, low);
        sums[row][1] = add_products(sums[row][1], pair, high);
      });
    }
  }
  unrolled<2 * kTileRows>([&](auto i) SF_INLINE_LAMBDA { out[i / 2][i % 2] = sums[i / 2][i % 2]; });
}

// Hands kLanes columns of the product at a time to take(row, column, values).
template <class Take>
SF_INLINE void multiply(Rows rows, int row_count, Columns columns, int column_count, Take take) {
  const int depth = rows.depth;
  for (int column = 0; column < column_count; column += kPanel) {
    const Ints* panel = half_panel(columns, column);
    // Weights come from memory, so each tile fetches a part of the next panel.
    const char* upcoming = reinterpret_cast<const char*>(panel + depth);
    for (int top = 0; top < row_count; top += kTileRows, upcoming += depth * 8) {
      Ints sums[kTileRows][2];
      multiply_tile(rows.pairs + top * (depth / kChunk), panel, depth, upcoming, sums);
      for (int half = 0; half < 2; ++half) {
        const Floats scales = load(columns.scales + column + half * kLanes);
        for (int row = top; row < at_most(top + kTileRows, row_count); ++row) {
          const Floats values = __builtin_convertvector(sums[row - top][half], Floats);
          take(row, column + half * kLanes, values * scales * rows.scales[row]);
        }
      }
    }
  }
}

}  // namespace
}  // namespace synthface::cpu
