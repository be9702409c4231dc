// Exact percentiles of a half spectrum.
//
// Counting the levels below a bound takes two instructions a vector, so a few counts narrow each
// rank to a few dozen levels faster than one scalar pass could fill a histogram.
#pragma once

#include "../common/spectrum_math.h"
#include "simd.h"

namespace synthface {
namespace {

// Arrays are padded to whole steps of a pass.
constexpr int kStep = 4 * kLanes;
constexpr int64_t padded(int64_t count) { return (count + kStep - 1) / kStep * kStep; }

void pad(float* values, int64_t count, float filler) {
  for (int64_t i = count; i < padded(count); ++i) values[i] = filler;
}

struct Range {
  float lowest, highest;
};

// Levels in the layout of rfft2: (height, width / 2 + 1).
struct HalfLevels {
  int height, width;
  float* data;

  static int64_t bytes(int height, int width) {
    return sizeof(float) *
           (padded(int64_t(height) * (width / 2 + 1)) + padded(2 * int64_t(height)));
  }
  int pitch() const { return width / 2 + 1; }
  int64_t count() const { return int64_t(height) * pitch(); }
  float* row(int index) const { return data + int64_t(index) * pitch(); }
};

struct Probe {
  float bound;
  int64_t below;  // how many levels of the full spectrum lie below the bound
};

// Closes in on one rank, which always lies in [low.below, high.below).
class RankSearch {
 public:
  static constexpr int kMaxCandidates = 96;
  Probe low, high;

  RankSearch(int64_t rank, Probe low, Probe high)
      : low(low), high(high), rank_(rank), total_(high.below), older_(low), newer_(high) {}

  bool is_narrow() const { return high.below - low.below <= kMaxCandidates; }
  bool is_one_value() const { return bits(high.bound) - bits(low.bound) == 1; }
  bool is_done() const { return is_narrow() || is_one_value(); }

  // A secant step on the logit of the count, in which both tails of a spectrum are nearly straight.
  float next_bound() const {
    const int overshoot = kMaxCandidates / 4;  // so that the farther side closes in too
    const int64_t aim = rank_ + (rank_ - low.below > high.below - rank_ ? -overshoot : overshoot);
    if (steps_ < kSecantSteps) {
      const float guess = secant(older_, newer_, aim);
      if (is_inside(guess)) return guess;
      const float between = secant(low, high, aim);
      if (is_inside(between)) return between;
    }
    return bit_cast<float>(bits(low.bound) + (bits(high.bound) - bits(low.bound)) / 2);
  }

  // A count that is only an estimate guides the next guess, but proves nothing.
  void update(Probe probe, bool is_exact) {
    if (is_done()) return;
    if (is_exact) (probe.below <= rank_ ? low : high) = probe;
    older_ = newer_;
    newer_ = probe;
    ++steps_;
  }

 private:
  static constexpr int kSecantSteps = 10;  // then bisection, which ends within 24 more

  static uint32_t bits(float level) { return bit_cast<uint32_t>(level); }
  bool is_inside(float bound) const { return bound > low.bound && bound < high.bound; }
  float logit(int64_t below) const {
    below = at_most(at_least(below, int64_t(0)), total_);
    return logf((below + 0.5f) / (total_ - below + 0.5f));
  }
  float secant(Probe a, Probe b, int64_t aim) const {
    const float start = logit(a.below);
    return a.bound + (b.bound - a.bound) * (logit(aim) - start) / (logit(b.below) - start);
  }

  int64_t rank_, total_;
  Probe older_, newer_;
  int steps_ = 0;
};

class PercentileFinder {
 public:
  explicit PercentileFinder(const HalfLevels& levels)
      : levels_(levels), unmirrored_(levels.data + padded(levels.count())) {}

  // The levels must be finite.
  Normaliser find(Range range, const SpectrumOutput& out) {
    prepare_counting();
    const Probe bottom{range.lowest, 0};
    const Probe top{nextafterf(range.highest, INFINITY), int64_t(levels_.height) * levels_.width};
    RankSearch searches[2] = {{out.percentiles[0].rank, bottom, top},
                              {out.percentiles[1].rank, bottom, top}};
    for (int pass = 0; !searches[0].is_done() || !searches[1].is_done(); ++pass) {
      Probe probes[2] = {{searches[0].next_bound(), 0}, {searches[1].next_bound(), 0}};
      const int stride = pass < kSampledPasses && levels_.count() > kMinSampled ? kSampleStride : 1;
      count(levels_.data, levels_.count(), stride, 2, probes);
      count(unmirrored_, unmirrored_count_, 1, -1, probes);
      for (int p = 0; p < 2; ++p) searches[p].update(probes[p], stride == 1);
    }

    float found[2][2];
    for (int p = 0; p < 2; ++p) resolve(searches[p], out.percentiles[p], found[p]);
    return make_normaliser(found, out);
  }

 private:
  // The first guesses are far off, so counting a sample steers them just as well.
  static constexpr int kSampledPasses = 2, kSampleStride = 5, kMinSampled = 4096;

  // Every level is counted twice; a copy of the columns without a mirror takes one count back.
  void prepare_counting() {
    const int last = levels_.pitch() - 1;
    for (int row = 0; row < levels_.height; ++row) {
      unmirrored_[unmirrored_count_++] = levels_.row(row)[0];
      if (levels_.width % 2 == 0) unmirrored_[unmirrored_count_++] = levels_.row(row)[last];
    }
    pad(levels_.data, levels_.count(), INFINITY);
    pad(unmirrored_, unmirrored_count_, INFINITY);
  }

  static void count(const float* values, int64_t size, int stride, int weight, Probe (&probes)[2]) {
    const Floats bounds[2] = {broadcast<Floats>(probes[0].bound),
                              broadcast<Floats>(probes[1].bound)};
    Ints counts[2][2] = {};  // two a probe, so that an addition need not wait for the one before
    for (int64_t start = 0; start < size; start += stride * kStep) {
      unrolled<kStep / kLanes>([&](auto i) SF_INLINE_LAMBDA {
        const Floats vector = load(values + start + i * kLanes);
        counts[0][i % 2] = count_below(counts[0][i % 2], vector, bounds[0]);
        counts[1][i % 2] = count_below(counts[1][i % 2], vector, bounds[1]);
      });
    }
    for (int p = 0; p < 2; ++p) {
      probes[p].below += int64_t(weight) * stride * sum_lanes(counts[p][0] + counts[p][1]);
    }
  }

  float lowest_from(float bound) const {
    Floats lowest = broadcast<Floats>(INFINITY);
    for (int64_t i = 0; i < levels_.count(); i += kLanes) {
      const Floats vector = load(levels_.data + i);
      lowest = at_most(lowest, vector < bound ? lowest : vector);
    }
    return lowest_lane(lowest);
  }

  // Copies the levels that a narrow search has left, each as often as the full spectrum has it.
  int gather(const RankSearch& search, float* candidates) const {
    const Floats low = broadcast<Floats>(search.low.bound);
    const Floats high = broadcast<Floats>(search.high.bound);
    int size = 0;
    for (int64_t start = 0, end = levels_.count(); start < end; start += kStep) {
      uint64_t lanes = 0;
      unrolled<kStep / kLanes>([&](auto i) SF_INLINE_LAMBDA {
        lanes |= uint64_t(lanes_within(load(levels_.data + start + i * kLanes), low, high))
                 << i * kLanes;
      });
      for (; __builtin_expect(lanes != 0, 0); lanes &= lanes - 1) {
        const auto index = uint32_t(start + __builtin_ctzll(lanes));
        candidates[size] = candidates[size + 1] = levels_.data[index];
        size += has_mirror(index % levels_.pitch(), levels_.width) ? 2 : 1;
      }
    }
    pad(candidates, size, INFINITY);
    return size;
  }

  // The highest candidate with at most `rank` others below it.
  static float select(const float* candidates, int size, int rank) {
    float selected = 0;
    for (int i = 0; i < size; ++i) {
      int below = 0;
      for (int j = 0; j < size; j += kLanes) {
        below += __builtin_popcount(
            lanes_within(load(candidates + j), Floats{}, broadcast<Floats>(candidates[i])));
      }
      selected = at_least(selected, candidates[i] * (below <= rank));
    }
    return selected;
  }

  void resolve(const RankSearch& search, Percentile percentile, float (&found)[2]) const {
    found[0] = found[1] = search.low.bound;
    if (!search.is_one_value()) {
      float candidates[RankSearch::kMaxCandidates + kStep];
      const int size = gather(search, candidates);
      found[0] = select(candidates, size, int(percentile.rank - search.low.below));
      found[1] = select(candidates, size, int(percentile.next_rank - search.low.below));
    }
    if (percentile.next_rank >= search.high.below) found[1] = lowest_from(search.high.bound);
  }

  HalfLevels levels_;
  float* unmirrored_;
  int64_t unmirrored_count_ = 0;
};

}  // namespace
}  // namespace synthface
