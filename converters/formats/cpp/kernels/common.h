// Types and scalar helpers that every kernel shares. Tensors are dense and row-major.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <type_traits>

#define KERNEL __attribute__((noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

namespace kernels {

using Size = std::ptrdiff_t;
using Sizes = std::initializer_list<Size>;

constexpr float INF = std::numeric_limits<float>::infinity();
constexpr float NOT_A_NUMBER = std::numeric_limits<float>::quiet_NaN();

// Adding this to a float below 2^22 rounds it to the nearest even integer, held in the low bits.
constexpr float ROUNDER = 12582912.0f;
constexpr int32_t ROUNDER_BITS = 0x4B400000;

template <class To, class From>
ALWAYS_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// These three also take SIMD vectors. A NaN in the first argument is passed on.
template <class T>
ALWAYS_INLINE T smaller(T a, T b) { return b < a ? b : a; }

template <class T>
ALWAYS_INLINE T larger(T a, T b) { return b > a ? b : a; }

template <class T>
ALWAYS_INLINE T clamp(T x, T low, T high) { return smaller(larger(x, low), high); }

// The view that one axis gives of a tensor: [outer, length, inner].
struct Axis {
  Size outer, length, inner;
};

// Rounds `steps` to an integer within [low, high] and adds the zero point.
struct Rounding {
  int32_t zero_point;
  float low, high;

  ALWAYS_INLINE int32_t operator()(float steps) const {
    return bit_cast<int32_t>(clamp(steps, low, high) + ROUNDER) - (ROUNDER_BITS - zero_point);
  }
};

// Turns a sum of `count` stored values into a stored result.
struct Rescale {
  int32_t input_zero_point;
  float scale;
  Rounding rounding;

  ALWAYS_INLINE int8_t mean(int32_t sum, Size count) const {
    const int32_t centred = sum - int32_t(count) * input_zero_point;
    return int8_t(rounding(float(centred) * (scale / float(count))));
  }
};

// A window that slides along one spatial axis. `pad` is the padding before the first element.
struct Window {
  Size input, output, kernel, stride, dilation, pad;
};

}  // namespace kernels
