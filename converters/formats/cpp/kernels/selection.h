// Kernels that pick elements by their values. `order` is scratch space, one entry per candidate.
#pragma once

#include <algorithm>

#include "common.h"

namespace kernels {

// Largest first, then by position. NaN sorts first, so that the order is always a strict one.
template <class T>
struct Descending {
  const T* values;
  bool operator()(int32_t i, int32_t j) const {
    const T a = values[i], b = values[j];
    if (a > b || a < b) return a > b;
    return (a != a) != (b != b) ? a != a : i < j;
  }
};

template <class T, class Index>
KERNEL void top_k(Size rows, Size length, Size k, const T* input, int32_t* order, T* values,
                  Index* indices) {
  for (Size row = 0; row < rows; ++row, input += length) {
    for (Size at = 0; at < length; ++at) order[at] = int32_t(at);
    std::partial_sort(order, order + k, order + length, Descending<T>{input});
    for (Size at = 0; at < k; ++at) *values++ = input[order[at]], *indices++ = order[at];
  }
}

// Writes [rank, count] coordinates and returns the count.
template <class T, class Index>
KERNEL Size non_zero(Sizes shape, Size size, const T* input, Index* output) {
  Size count = 0;
  for (Size at = 0; at < size; ++at) count += input[at] != 0;
  for (Size at = 0, found = 0; at < size; ++at) {
    if (input[at] == 0) continue;
    Size rest = at;
    for (Size axis = Size(shape.size()); axis--; rest /= shape.begin()[axis]) {
      output[axis * count + found] = Index(rest % shape.begin()[axis]);
    }
    ++found;
  }
  return count;
}

// Of two boxes, each given by any two opposite corners.
inline float intersection_over_union(const float* a, const float* b) {
  float shared = 1, area_a = 1, area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const float low_a = smaller(a[axis], a[axis + 2]), high_a = larger(a[axis], a[axis + 2]);
    const float low_b = smaller(b[axis], b[axis + 2]), high_b = larger(b[axis], b[axis + 2]);
    shared *= larger(smaller(high_a, high_b) - larger(low_a, low_b), 0.0f);
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
  }
  return shared > 0 ? shared / (area_a + area_b - shared) : 0.0f;
}

// Writes `limit` indices, the unused ones as 0, and returns how many boxes were kept.
KERNEL inline int32_t non_max_suppression(Size count, const float* boxes, const float* scores,
                                          Size limit, float iou, float threshold, int32_t* order,
                                          int32_t* kept) {
  Size candidates = 0, found = 0;
  for (Size at = 0; at < count; ++at) {
    if (scores[at] > threshold) order[candidates++] = int32_t(at);
  }
  std::sort(order, order + candidates, Descending<float>{scores});
  for (Size at = 0; at < candidates && found < limit; ++at) {
    const auto covers = [&](int32_t other) {
      return intersection_over_union(boxes + 4 * order[at], boxes + 4 * other) > iou;
    };
    if (std::none_of(kept, kept + found, covers)) kept[found++] = order[at];
  }
  std::fill(kept + found, kept + limit, 0);
  return int32_t(found);
}

}  // namespace kernels
