// Exact percentiles of one block's levels: a radix selection in two 12-bit digits.
#pragma once

#include "../common/spectrum_math.h"
#include "launch.cuh"

namespace synthface {
namespace {

constexpr int kDigitBits = 12;
constexpr unsigned kBins = 1u << kDigitBits;

// A tree with sixteen children a node.
struct Histogram {
  unsigned bins[kBins];
  unsigned groups[kBins / 16];
  unsigned top[16];
};

struct Selection {
  Histogram high_digits;
  Histogram low_digits[2];  // of the keys that share a high digit with each percentile's rank
  unsigned high_digit[2][2];
  unsigned next_key[2];  // for a next rank with another high digit: the lowest key that has it
  float levels[2][2];
};

// NaN and infinity get the highest key.
SF_INLINE unsigned key_of(float level) {
  return at_most(bit_cast<unsigned>(level) - bit_cast<unsigned>(float(kLowestLevel)),
                 kBins * kBins - 1);
}

SF_INLINE float level_of_key(unsigned key) {
  return bit_cast<float>(key + bit_cast<unsigned>(float(kLowestLevel)));
}

SF_INLINE unsigned sum_children(const unsigned* nodes, unsigned parent) {
  unsigned sum = 0;
  // Neighbouring threads start at different children, and so in different banks.
  unrolled<16>([&](auto i) { sum += nodes[16 * parent + (i + parent / 2) % 16]; });
  return sum;
}

// Waits for the bins, then fills the levels above them.
SF_INLINE void sum_trees(Histogram* trees, unsigned count) {
  __syncthreads();
  for (unsigned i = threadIdx.x; i < count * 256; i += blockDim.x) {
    trees[i / 256].groups[i % 256] = sum_children(trees[i / 256].bins, i % 256);
  }
  __syncthreads();
  if (const unsigned i = threadIdx.x; i < count * 16) {
    trees[i / 16].top[i % 16] = sum_children(trees[i / 16].groups, i % 16);
  }
  __syncthreads();
}

// Returns the child that holds `rank`, and makes `rank` relative to it.
SF_INLINE unsigned descend(const unsigned* nodes, unsigned parent, unsigned& rank) {
  unsigned child = 0, before = 0, total = 0;
  unrolled<15>([&](auto i) {
    total += nodes[16 * parent + i];
    if (total <= rank) child = i + 1, before = total;
  });
  rank -= before;
  return 16 * parent + child;
}

SF_INLINE unsigned find_bin(const Histogram& tree, unsigned& rank) {
  const unsigned top = descend(tree.top, 0, rank);
  const unsigned group = descend(tree.groups, top, rank);
  return descend(tree.bins, group, rank);
}

// Called by the whole block. for_each_key(visit) calls visit(key, weight) on this thread's
// share of the plane.
template <class ForEachKey>
SF_INLINE Normaliser find_normaliser(Selection& s, const SpectrumOutput& out,
                                     ForEachKey for_each_key) {
  for (unsigned i = threadIdx.x; i < kBins; i += blockDim.x) {
    s.high_digits.bins[i] = s.low_digits[0].bins[i] = s.low_digits[1].bins[i] = 0;
  }
  if (threadIdx.x < 2) s.next_key[threadIdx.x] = UINT_MAX;
  __syncthreads();

  for_each_key([&](unsigned key, unsigned weight) {
    atomicAdd(&s.high_digits.bins[key >> kDigitBits], weight);
  });
  sum_trees(&s.high_digits, 1);
  if (s.high_digits.bins[kBins - 1] != 0) return nan_normaliser();

  // Four threads follow one rank each.
  const bool follows_rank = threadIdx.x < 4;
  const unsigned which = threadIdx.x / 2, is_next = threadIdx.x % 2;
  const Percentile percentile = which == 0 ? out.percentiles[0] : out.percentiles[1];
  unsigned rank = is_next ? percentile.next_rank : percentile.rank;
  if (follows_rank) s.high_digit[which][is_next] = find_bin(s.high_digits, rank);
  __syncthreads();

  unsigned first_key[2], key_span[2];
  unrolled<2>([&](auto p) {
    first_key[p] = s.high_digit[p][0] * kBins;
    key_span[p] = (s.high_digit[p][1] + 1) * kBins - first_key[p];
  });
  for_each_key([&](unsigned key, unsigned weight) {
    unrolled<2>([&](auto p) {
      const unsigned distance = key - first_key[p];
      if (distance >= key_span[p]) return;
      if (distance < kBins) {
        atomicAdd(&s.low_digits[p].bins[distance], weight);
      } else {
        atomicMin(&s.next_key[p], key);
      }
    });
  });
  sum_trees(s.low_digits, 2);

  if (follows_rank) {
    const unsigned digit = s.high_digit[which][is_next];
    s.levels[which][is_next] = level_of_key(
        digit == s.high_digit[which][0] ? digit << kDigitBits | find_bin(s.low_digits[which], rank)
                                        : s.next_key[which]);
  }
  __syncthreads();
  return make_normaliser(s.levels, out);
}

}  // namespace
}  // namespace synthface
