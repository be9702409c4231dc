// A transformer block for prediction, in three stages that threads can share.
#pragma once

#include "products.h"

namespace synthface::cpu {
namespace {

constexpr float kNormEpsilon = 1e-6f;

// Deals out a worker's scratch memory.
struct Scratch {
  char* next;

  template <class T>
  T* take(int64_t count) {
    T* start = reinterpret_cast<T*>(next);
    next += round_up(count * sizeof(T), kScratchAlignment);
    return start;
  }

  template <class Factor>
  Factor factor(int count, int depth) {
    return {take<Ints>(count * depth / kChunk), take<float>(count), depth};
  }

  // A tile always multiplies all of its rows, so the spare ones must hold something.
  Rows rows(int count, int depth) {
    const int padded = round_up(count, kTileRows), tile = kTileRows * depth / kChunk;
    const Rows rows = factor<Rows>(padded, depth);
    memset(rows.pairs + (padded / kTileRows - 1) * tile, 0, tile * sizeof(Ints));
    return rows;
  }
};

Columns matrix(const BlockWeights& weights, int index) {
  const int width = weights.width;
  return {static_cast<Ints*>(weights.pairs) + int64_t(index) * width * width / kChunk,
          weights.scales + index * width, width};
}

void pack_block(const float* matrices, const BlockWeights& out) {
  set_columns_from_rows(matrix(out, 0), matrices, out.width, kBlockMatrices * out.width);
}

// Calls take(row, column, values) with the outputs of one of the block's square layers.
template <class Take>
SF_INLINE void apply(const BlockWeights& weights, int index, Rows rows, int count, Take take) {
  const float* biases = weights.biases + index * weights.width;
  multiply(rows, count, matrix(weights, index), weights.width,
           [&](int row, int column, Floats values)
               SF_INLINE_LAMBDA { take(row, column, values + load(biases + column)); });
}

// Layer norm, whose gain and bias are part of the next layer.
void set_normalised(Rows rows, const float* tokens, int count, float* centred) {
  const int width = rows.depth;
  for (int row = 0; row < count; ++row, tokens += width) {
    Floats sum{};
    for (int k = 0; k < width; k += kLanes) sum += load(tokens + k);
    const Floats mean = sum_in_every_lane(sum) / float(width);
    for (int k = 0; k < width; k += kLanes) store(centred + k, load(tokens + k) - mean);
    set_row(rows, row, centred);
    const float length = rows.scales[row] * kLength;
    rows.scales[row] /= sqrtf(length * length / width + kNormEpsilon);
  }
}

// Where a head's queries (0), keys (1) or values (2) lie. Its answers replace its queries.
SF_INLINE float* of_head(const BlockPass& pass, int part, int head) {
  return pass.heads + int64_t(part * pass.weights.width + head * kHeadWidth) * pass.count;
}

void project(const BlockPass& pass, int first, int count, void* memory) {
  const int width = pass.weights.width;
  Scratch scratch{static_cast<char*>(memory)};
  const Rows rows = scratch.rows(count, width);
  set_normalised(rows, pass.tokens + first * width, count, scratch.take<float>(width));
  for (int part = 0; part < 3; ++part) {
    apply(pass.weights, part, rows, count, [&](int row, int column, Floats values) {
      float* head = of_head(pass, part, column / kHeadWidth);
      store(head + (first + row) * kHeadWidth + column % kHeadWidth, values);
    });
  }
}

// Replaces scores by exp(score - highest) and returns their sum.
SF_INLINE float exponentiate(float* scores, int count, int padded) {
  for (int k = count; k < padded; ++k) scores[k] = -FLT_MAX;
  Floats highest = load(scores), sum{};
  for (int k = kLanes; k < padded; k += kLanes) highest = at_least(highest, load(scores + k));
  highest = highest_in_every_lane(highest);
  for (int k = 0; k < padded; k += kLanes) {
    const Floats weights = Math<Floats>::exp(at_least(load(scores + k) - highest, Floats{} - 30));
    store(scores + k, weights);
    sum += weights;
  }
  return sum_in_every_lane(sum)[0];
}

void attend(const BlockPass& pass, int head, void* memory) {
  const int count = pass.count, padded = round_up(count, kChunk);
  Scratch scratch{static_cast<char*>(memory)};
  const auto keys = scratch.factor<Columns>(padded, kHeadWidth);
  const auto values = scratch.factor<Columns>(kHeadWidth, padded);
  const Rows queries = scratch.rows(kTileRows, kHeadWidth);
  const Rows shares = scratch.rows(kTileRows, padded);
  float* scores = scratch.take<float>(kTileRows * padded);
  set_columns_from_rows(keys, of_head(pass, 1, head), kHeadWidth, count);
  set_columns(values, of_head(pass, 2, head), kHeadWidth, kHeadWidth, count);

  for (int first = 0; first < count; first += kTileRows) {
    const int rows = at_most(kTileRows, count - first);
    float* tile = of_head(pass, 0, head) + first * kHeadWidth;
    for (int row = 0; row < rows; ++row) set_row(queries, row, tile + row * kHeadWidth);
    multiply(queries, rows, keys, padded,
             [&](int row, int key, Floats score) { store(scores + row * padded + key, score); });
    for (int row = 0; row < rows; ++row) {
      const float sum = exponentiate(scores + row * padded, count, padded);
      set_row(shares, row, scores + row * padded);
      shares.scales[row] /= sum;
    }
    multiply(shares, rows, values, kHeadWidth,
             [&](int row, int k, Floats answer) { store(tile + row * kHeadWidth + k, answer); });
  }
}

// The attention's output layer, then the perceptron, a quarter of its hidden units at a time.
void mix(const BlockPass& pass, int first, int count, void* memory) {
  const int width = pass.weights.width;
  Scratch scratch{static_cast<char*>(memory)};
  const Rows inputs = scratch.rows(count, width), activations = scratch.rows(count, width);
  float* hidden = scratch.take<float>(count * width);
  float* out = pass.out + first * width;
  const auto add_to = [&](const float* base) {
    return [=](int row, int column, Floats values) {
      store(out + row * width + column, values + load(base + row * width + column));
    };
  };

  for (int row = 0; row < count; ++row) {
    for (int k = 0; k < width; k += kLanes) {
      const float* head = of_head(pass, 0, k / kHeadWidth);
      store(hidden + k, load(head + (first + row) * kHeadWidth + k % kHeadWidth));
    }
    set_row(inputs, row, hidden);
  }
  apply(pass.weights, 3, inputs, count, add_to(pass.tokens + first * width));

  set_normalised(inputs, out, count, hidden);
  for (int index = 4; index < kBlockMatrices; index += 2) {
    apply(pass.weights, index, inputs, count, [&](int row, int column, Floats values) {
      store(hidden + row * width + column, values);
    });
    for (int row = 0; row < count; ++row) {
      float* units = hidden + row * width;
      for (int k = 0; k < width; k += kLanes) store(units + k, Math<Floats>::gelu(load(units + k)));
      set_row(activations, row, units);
    }
    apply(pass.weights, index + 1, activations, count, add_to(out));
  }
}

constexpr BlockKernels kBlockKernels = {kTileRows, pack_block, project, attend, mix};

}  // namespace
}  // namespace synthface::cpu
