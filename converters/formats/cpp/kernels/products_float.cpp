// Float arithmetic for the dense and depthwise loops.
#include "dense_tiles.h"
#include "depthwise_tiles.h"

namespace kernels {
namespace {

struct FloatMath {
  using Element = float;
  using Sum = Floats;
  using Total = Floats;
  using Factor = Floats;
  FloatLayer layer;

  static ALWAYS_INLINE Sum add(Sum sum, Factor x, Factor w) { return sum + x * w; }

  // A function that finishes the sums of one vector of channels.
  ALWAYS_INLINE auto result(Size channel) const {
    const Floats bias = layer.bias ? load<Floats>(layer.bias + channel) : Floats{};
    const Floats low = splat(layer.low), high = splat(layer.high);
    return [=](Floats sum, int32_t) { return clamp(sum + bias, low, high); };
  }
};

struct DenseMath : FloatMath {
  static constexpr int DEPTH = 1, ROWS = TILE_ROWS, VECTORS = TILE_VECTORS;
  static ALWAYS_INLINE Factor input(const float* from) { return splat(*from); }
  static ALWAYS_INLINE Factor weight(const float* from) { return load<Floats>(from); }
  static ALWAYS_INLINE Total total(Sum sum) { return sum; }
  static int32_t input_sum(const Patches&, const float*) { return 0; }
};

struct DepthwiseMath : FloatMath {
  static ALWAYS_INLINE Factor input(const float* from) { return load<Floats>(from); }
  static ALWAYS_INLINE Factor padding() { return Floats{}; }
  ALWAYS_INLINE Factor weight(Size tap, Size channel) const {
    return load<Floats>(layer.weights + tap + channel);
  }
};

}  // namespace

void dense(const Patches& patches, const FloatLayer& layer, const float* input, float* output) {
  DenseTiles<DenseMath>(patches, {{layer}}).run(input, output);
}

void depthwise(const Planes& planes, const FloatLayer& layer, const float* input, float* output) {
  DepthwiseTiles<DepthwiseMath>::run(planes, {{layer}}, input, output);
}

void pack(Size rows, Size columns, const float* matrix, float* panels) {
  for (Size first = 0; first < columns; first += PANEL) {
    const Size width = columns - first;
    for (Size row = 0; row < rows; ++row, panels += PANEL) {
      const float* from = matrix + row * columns + first;
      if (width >= PANEL) {
        std::memcpy(panels, from, PANEL * sizeof(float));
      } else {
        for (Size column = 0; column < PANEL; ++column) {
          panels[column] = column < width ? from[column] : 0.0f;
        }
      }
    }
  }
}

}  // namespace kernels
