// Pooling, resizing and the second half of a transposed convolution. Images are channels-last.
#pragma once

#include "products.h"

namespace kernels {

// Padding never counts. `finish` is given each result and the number of elements behind it.
template <class Sum, class T, class Combine, class Finish>
ALWAYS_INLINE void pool(const Planes p, Sum start, const T* input, T* __restrict output,
                        Combine combine, Finish finish) {
  constexpr Size CHANNELS = 256;
  for (Size pixel = 0; pixel < p.batch * p.y.output * p.x.output; ++pixel) {
    const Size line = pixel / p.x.output;
    const Size y = line % p.y.output * p.y.stride - p.y.pad;
    const Size x = pixel % p.x.output * p.x.stride - p.x.pad;
    const Size top = larger<Size>(y, 0), bottom = smaller(y + p.y.kernel, p.y.input);
    const Size left = larger<Size>(x, 0), right = smaller(x + p.x.kernel, p.x.input);
    const Size count = (bottom - top) * (right - left);
    const T* image = input + line / p.y.output * p.y.input * p.x.input * p.channels;
    for (Size first = 0; first < p.channels; first += CHANNELS) {
      const Size width = smaller(CHANNELS, p.channels - first);
      Sum sums[CHANNELS];
      for (Size c = 0; c < width; ++c) sums[c] = start;
      for (Size row = top; row < bottom; ++row) {
        for (Size column = left; column < right; ++column) {
          const T* from = image + (row * p.x.input + column) * p.channels + first;
          for (Size c = 0; c < width; ++c) sums[c] = combine(sums[c], from[c]);
        }
      }
      for (Size c = 0; c < width; ++c) output[c] = finish(sums[c], count);
      output += width;
    }
  }
}

template <class T>
KERNEL void max_pool(const Planes& planes, T lowest, const T* input, T* output) {
  pool(planes, lowest, input, output, [](T a, T b) { return larger(a, b); },
       [](T peak, Size) { return peak; });
}

KERNEL inline void average_pool(const Planes& planes, const float* input, float* output) {
  pool(planes, 0.0f, input, output, [](float sum, float x) { return sum + x; },
       [](float sum, Size count) { return sum / float(count); });
}

KERNEL inline void average_pool(const Planes& planes, const int8_t* input, int8_t* output,
                                Rescale rescale) {
  pool(planes, int32_t(0), input, output, [](int32_t sum, int8_t x) { return sum + x; },
       [=](int32_t sum, Size count) { return rescale.mean(sum, count); });
}

// Linear resizing of one axis: output `at` lies `shares[at]` of the way from element
// `lows[at]` to the next.
KERNEL inline void interpolate(Axis axis, const float* input, const int32_t* lows,
                               const float* shares, Size count, float* __restrict output) {
  for (Size outer = 0; outer < axis.outer; ++outer, input += axis.length * axis.inner) {
    for (Size at = 0; at < count; ++at, output += axis.inner) {
      const float* low = input + lows[at] * axis.inner;
      const float* high = input + smaller<Size>(lows[at] + 1, axis.length - 1) * axis.inner;
      const float share = shares[at];
      for (Size c = 0; c < axis.inner; ++c) output[c] = low[c] + (high[c] - low[c]) * share;
    }
  }
}

// Adds what one kernel tap gives for each input pixel to the output pixel that it lands on.
// Each window's `pad` has the tap's position subtracted.
KERNEL inline void spread(Size batch, Size channels, Window z, Window y, Window x,
                          const float* tap, float* __restrict output) {
  for (Size line = 0; line < batch * z.input * y.input; ++line) {
    const Size image = line / y.input / z.input;
    const Size plane = line / y.input % z.input * z.stride - z.pad;
    const Size row = line % y.input * y.stride - y.pad;
    if (size_t(plane) >= size_t(z.output) || size_t(row) >= size_t(y.output)) continue;
    float* target = output + ((image * z.output + plane) * y.output + row) * x.output * channels;
    for (Size at = 0; at < x.input; ++at) {
      const Size column = at * x.stride - x.pad;
      if (size_t(column) >= size_t(x.output)) continue;
      const float* from = tap + (line * x.input + at) * channels;
      for (Size c = 0; c < channels; ++c) target[column * channels + c] += from[c];
    }
  }
}

}  // namespace kernels
