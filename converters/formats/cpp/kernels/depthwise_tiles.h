// The loops of `depthwise`, written once for float and int8. `Math` supplies the arithmetic.
// A tile is one vector of channels for PIXELS neighbours in a row, which share their loads.
#pragma once

#include "products.h"
#include "simd.h"

namespace kernels {

template <class Math>
class DepthwiseTiles {
  using T = typename Math::Element;
  using Sum = typename Math::Sum;
  using Factor = typename Math::Factor;
  static constexpr int PIXELS = 8;

  // Adds one kernel row. `at` is the element under its first tap, in column `left`; it may
  // lie in the padding. A WIDTH of 0 stands for any width, stride and dilation.
  template <int WIDTH, int STRIDE>
  static ALWAYS_INLINE void add_row(const Planes& p, const Math& math, Sum* sums, const T* image,
                                    Size at, Size left, Size columns, Size row, Size channel) {
    const auto input = [&](Size column) __attribute__((always_inline)) {
      const bool inside = size_t(left + column) < size_t(columns);
      return __builtin_expect(inside, 1) ? Math::input(image + at + column * p.channels)
                                         : math.padding();
    };
    const auto weight = [&](Size tap) __attribute__((always_inline)) {
      return math.weight((row * p.x.kernel + tap) * p.channels, channel);
    };
    if constexpr (WIDTH == 0) {
      for (Size tap = 0; tap < p.x.kernel; ++tap) {
        const Factor w = weight(tap);
        UNROLL for (int pixel = 0; pixel < PIXELS; ++pixel) {
          sums[pixel] = Math::add(sums[pixel], input(pixel * p.x.stride + tap * p.x.dilation), w);
        }
      }
    } else {
      Factor w[WIDTH];
      UNROLL for (int tap = 0; tap < WIDTH; ++tap) w[tap] = weight(tap);
      UNROLL for (int column = 0; column < (PIXELS - 1) * STRIDE + WIDTH; ++column) {
        const Factor x = input(column);
        UNROLL for (int tap = 0; tap < WIDTH; ++tap) {
          const int pixel = (column - tap) / STRIDE;
          if (column < tap || (column - tap) % STRIDE || pixel >= PIXELS) continue;
          sums[pixel] = Math::add(sums[pixel], x, w[tap]);
        }
      }
    }
  }

  // Computes every channel of the pixels from (y, x) on.
  template <int WIDTH, int STRIDE>
  static KERNEL void tile(const Planes& planes, const Math& shared, const T* image, Size y, Size x,
                          T* output) {
    const Planes p = planes;  // local copies, which stores to the output cannot alias
    const Math math = shared;
    const Size top = y * p.y.stride - p.y.pad, left = x * p.x.stride - p.x.pad;
    const Size count = smaller<Size>(PIXELS, p.x.output - x);
    for (Size next = 0; next < p.channels; next += LANES) {
      const Size channel = smaller(next, p.channels - LANES);  // the last vector may overlap
      Sum sums[PIXELS];
      UNROLL for (int pixel = 0; pixel < PIXELS; ++pixel) sums[pixel] = Sum{};
      for (Size row = 0; row < p.y.kernel; ++row) {
        const Size line = top + row * p.y.dilation;
        const Size columns = size_t(line) < size_t(p.y.input) ? p.x.input : 0;
        const Size at = (line * p.x.input + left) * p.channels + channel;
        add_row<WIDTH, STRIDE>(p, math, sums, image, at, left, columns, row, channel);
      }
      const auto result = math.result(channel);
      UNROLL for (int pixel = 0; pixel < PIXELS; ++pixel) {
        if (pixel < count) store(output + pixel * p.channels + channel, result(sums[pixel], 0));
      }
    }
  }

  static auto choose_tile(const Window& x) {
    if (x.dilation == 1 && x.kernel == 3 && x.stride == 1) return tile<3, 1>;
    if (x.dilation == 1 && x.kernel == 3 && x.stride == 2) return tile<3, 2>;
    if (x.dilation == 1 && x.kernel == 5 && x.stride == 1) return tile<5, 1>;
    if (x.dilation == 1 && x.kernel == 5 && x.stride == 2) return tile<5, 2>;
    if (x.dilation == 1 && x.kernel == 7 && x.stride == 1) return tile<7, 1>;
    return tile<0, 0>;
  }

 public:
  static void run(const Planes& p, const Math& math, const T* input, T* output) {
    const auto compute = choose_tile(p.x);
    for (Size line = 0; line < p.batch * p.y.output; ++line) {
      const T* image = input + line / p.y.output * p.y.input * p.x.input * p.channels;
      for (Size x = 0; x < p.x.output; x += PIXELS) {
        T* to = output + (line * p.x.output + x) * p.channels;
        compute(p, math, image, line % p.y.output, x, to);
      }
    }
  }
};

}  // namespace kernels
