// Int8 arithmetic for the dense and depthwise loops: exact int32 sums, then one multiplication
// by the channel's scale, rounded to the nearest even integer as ONNX defines it.
#include "simd_int8.h"  // first: the loops use its `store`

#include "dense_tiles.h"
#include "depthwise_tiles.h"

namespace kernels {
namespace {

struct Int8Math {
  using Element = int8_t;
  using Total = Ints;
  Int8Layer layer;

  ALWAYS_INLINE Ints weight_zero_points(Size channel) const {
    return layer.weight_zero_points ? load<Ints>(layer.weight_zero_points + channel) : Ints{};
  }

  // A function from one vector of sums to stored values. The sums are of inputs that are
  // `input_offset` above their stored values, times weights less their zero points.
  ALWAYS_INLINE auto requantizer(Size channel, int32_t input_offset) const {
    const Ints bias = layer.bias ? load<Ints>(layer.bias + channel) : Ints{};
    const Ints excess =
        load<Ints>(layer.weight_sums + channel) * (layer.input_zero_point + input_offset);
    const Ints shift = bias - excess, zero = splat(ROUNDER_BITS - layer.rounding.zero_point);
    const Floats scale = load<Floats>(layer.scales + channel);
    const Floats low = splat(layer.rounding.low), high = splat(layer.rounding.high);
    return [=](Ints sum) {
      const Floats steps = __builtin_convertvector(sum + shift, Floats) * scale;
      return Ints(clamp(steps, low, high) + ROUNDER) - zero;
    };
  }
};

struct DenseMath : Int8Math {
  using Sum = QuadProduct::Sum;
  using Factor = QuadProduct::Factor;
  static constexpr int DEPTH = QUAD, ROWS = QuadProduct::ROWS, VECTORS = QuadProduct::VECTORS;

  static ALWAYS_INLINE Factor input(const int8_t* from) {
    return QuadProduct::input(splat(load<int32_t>(from)));
  }
  static ALWAYS_INLINE Factor weight(const int8_t* from) {
    return QuadProduct::weight(load<Ints>(from));
  }
  static ALWAYS_INLINE Sum add(Sum sum, Factor x, Factor w) { return QuadProduct::add(sum, x, w); }
  static ALWAYS_INLINE Total total(Sum sum) { return QuadProduct::total(sum); }

  // Weights less their zero point may not fit a byte, so the zero point is taken out afterwards.
  int32_t input_sum(const Patches& patches, const int8_t* patch) const {
    if (!layer.weight_zero_points) return 0;
    int32_t sum = 0;
    for (const Size run : patches.runs) {
      for (Size at = 0; at < patches.run_length; ++at) {
        sum += patch[run + at] + QuadProduct::INPUT_OFFSET;
      }
    }
    return sum;
  }

  ALWAYS_INLINE auto result(Size channel) const {
    const auto requantize = requantizer(channel, QuadProduct::INPUT_OFFSET);
    const Ints zero_points = weight_zero_points(channel);
    return [=](Ints sum, int32_t input_sum) {
      return requantize(input_sum ? sum - zero_points * input_sum : sum);
    };
  }
};

struct DepthwiseMath : Int8Math {
  using Sum = Ints;
  using Factor = LaneProduct::Factor;
  Factor zero;

  static ALWAYS_INLINE Factor input(const int8_t* from) { return LaneProduct::input(from); }
  static ALWAYS_INLINE Sum add(Sum sum, Factor x, Factor w) { return LaneProduct::add(sum, x, w); }
  ALWAYS_INLINE Factor padding() const { return zero; }
  ALWAYS_INLINE Factor weight(Size tap, Size channel) const {
    return LaneProduct::weight(widen(layer.weights + tap + channel) - weight_zero_points(channel));
  }
  ALWAYS_INLINE auto result(Size channel) const {
    return [requantize = requantizer(channel, 0)](Ints sum, int32_t) { return requantize(sum); };
  }
};

}  // namespace

void dense(const Patches& patches, const Int8Layer& layer, const int8_t* input, int8_t* output) {
  DenseTiles<DenseMath>(patches, {{layer}}).run(input, output);
}

void depthwise(const Planes& planes, const Int8Layer& layer, const int8_t* input, int8_t* output) {
  int8_t zeros[LANES];
  std::memset(zeros, layer.input_zero_point, LANES);
  DepthwiseTiles<DepthwiseMath>::run(planes, {{layer}, LaneProduct::input(zeros)}, input, output);
}

void pack(Size rows, Size columns, const int8_t* matrix, int32_t zero_point, int8_t* panels,
          int32_t* sums) {
  const Size panel_size = (rows + QUAD - 1) / QUAD * QUAD * PANEL;
  const Size count = (columns + PANEL - 1) / PANEL;
  std::memset(panels, 0, size_t(count * panel_size));
  std::memset(sums, 0, size_t(count * PANEL) * sizeof *sums);
  for (Size row = 0; row < rows; ++row, matrix += columns) {
    int8_t* to = panels + row / QUAD * QUAD * PANEL + row % QUAD;
    for (Size column = 0; column < columns; ++column) {
      to[column / PANEL * panel_size + column % PANEL * QUAD] = matrix[column];
    }
    for (Size column = 0; column < columns; ++column) sums[column] += matrix[column] - zero_point;
  }
}

}  // namespace kernels
