// The loops of `dense`, written once for float and int8. `Math` supplies the arithmetic.
// A tile of ROWS pixels by a few vectors of channels stays in registers for a whole patch.
#pragma once

#include "products.h"
#include "simd.h"

namespace kernels {

template <class Math>
class DenseTiles {
  using T = typename Math::Element;
  using Sum = typename Math::Sum;
  using Factor = typename Math::Factor;
  static constexpr int ROWS = Math::ROWS;
  static constexpr Size BLOCK = 16 * ROWS;  // pixels that share each pass over the weights
  static constexpr Size DEPTH = Math::DEPTH;  // input elements that one step consumes

  const Patches& patches;
  const Math math;
  const Size run_steps = (patches.run_length + DEPTH - 1) / DEPTH;
  const Size panel_size = Size(patches.runs.size()) * run_steps * DEPTH * PANEL;
  const T* starts[BLOCK + ROWS];
  int32_t input_sums[BLOCK + ROWS];

  // Computes HEIGHT pixels from `first`, and stores `rows` of them.
  template <int HEIGHT, int VECTORS>
  KERNEL void tile(Size first, Size rows, Size channel, T* output) const {
    const T* weights[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; ++v) {
      const Size column = channel + v * LANES;
      weights[v] = math.layer.weights + column / PANEL * panel_size + column % PANEL * DEPTH;
    }
    const T* inputs[HEIGHT];
    Sum sums[HEIGHT][VECTORS];
    UNROLL for (int row = 0; row < HEIGHT; ++row) {
      inputs[row] = starts[first + row];
      UNROLL for (int v = 0; v < VECTORS; ++v) sums[row][v] = Sum{};
    }

    Size position = 0;
    for (const Size run : patches.runs) {
      for (Size at = run, end = run + run_steps * DEPTH; at != end; at += DEPTH) {
        Factor w[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; ++v) w[v] = Math::weight(weights[v] + position);
        position += PANEL * DEPTH;
        UNROLL for (int row = 0; row < HEIGHT; ++row) {
          const Factor x = Math::input(inputs[row] + at);
          UNROLL for (int v = 0; v < VECTORS; ++v) sums[row][v] = Math::add(sums[row][v], x, w[v]);
        }
      }
    }

    // Keeping the rare cases out of the unrolled code keeps the sums in registers above.
    typename Math::Total totals[VECTORS][HEIGHT];
    UNROLL for (int row = 0; row < HEIGHT; ++row) {
      UNROLL for (int v = 0; v < VECTORS; ++v) totals[v][row] = Math::total(sums[row][v]);
    }
    for (int v = 0; v < VECTORS; ++v) {
      finish(totals[v], first, rows, channel + v * LANES, output);
    }
  }

  ALWAYS_INLINE void finish(const typename Math::Total* totals, Size first, Size rows,
                            Size channel, T* output) const {
    const auto result = math.result(channel);
    const Size step = patches.output_step, width = patches.channels - channel;
    T* to = output + first * step + channel;
    if (width >= LANES) {
      for (Size row = 0; row < rows; ++row) {
        store(to + row * step, result(totals[row], input_sums[first + row]));
      }
      return;
    }
    for (Size row = 0; row < rows; ++row) {
      T whole[LANES];
      store(whole, result(totals[row], input_sums[first + row]));
      copy_part(to + row * step, whole, width);
    }
  }

  // Fewer than LANES elements, in moves of fixed sizes: a call to memcpy would cost more.
  static ALWAYS_INLINE void copy_part(T* to, const T* from, Size count) {
    UNROLL for (int piece = LANES / 2; piece; piece /= 2) {
      if (!(count & piece)) continue;
      std::memcpy(to, from, piece * sizeof(T));
      to += piece, from += piece;
    }
  }

  // Computes the widest strip of channels that is left, and returns its width.
  template <int VECTORS>
  Size strip(Size pixels, Size channel, T* output) const {
    if constexpr (VECTORS > 1) {
      if (patches.channels - channel <= (VECTORS - 1) * LANES) {
        return strip<VECTORS - 1>(pixels, channel, output);
      }
    }
    Size first = 0;
    for (; pixels - first > 1; first += ROWS) {
      tile<ROWS, VECTORS>(first, smaller<Size>(ROWS, pixels - first), channel, output);
    }
    if (first < pixels) tile<1, VECTORS>(first, 1, channel, output);
    return VECTORS * LANES;
  }

  void block(Size pixels, T* output) {
    for (Size pixel = pixels; pixel < pixels + ROWS; ++pixel) starts[pixel] = starts[0];
    for (Size pixel = 0; pixel < pixels; ++pixel) {
      input_sums[pixel] = math.input_sum(patches, starts[pixel]);
    }
    for (Size channel = 0; channel < patches.channels;) {
      channel += strip<Math::VECTORS>(pixels, channel, output);
    }
  }

 public:
  DenseTiles(const Patches& patches, Math math) : patches(patches), math(math) {}

  void run(const T* input, T* output) {
    const Size *counts = patches.counts, *steps = patches.steps;
    Size pixels = 0;
    for (Size line = 0; line < counts[0] * counts[1] * counts[2]; ++line) {
      const Size y = line % counts[2], z = line / counts[2] % counts[1];
      const Size image = line / counts[2] / counts[1];
      const T* start = input + image * steps[0] + z * steps[1] + y * steps[2];
      for (Size x = 0; x < counts[3]; ++x) {
        starts[pixels++] = start + x * steps[3];
        if (pixels < BLOCK) continue;
        block(pixels, output);
        output += pixels * patches.output_step;
        pixels = 0;
      }
    }
    if (pixels) block(pixels, output);
  }
};

}  // namespace kernels
