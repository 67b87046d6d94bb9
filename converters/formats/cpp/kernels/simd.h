// The widest vectors of the processor, in the notation that GCC and Clang share.
#pragma once

#include "common.h"

namespace kernels {

#if defined(__AVX512BW__)
constexpr int LANES = 16, REGISTERS = 32;
#elif defined(__AVX2__)
constexpr int LANES = 8, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int LANES = 4, REGISTERS = 32;
#else
constexpr int LANES = 4, REGISTERS = 16;
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

template <class Vector>
ALWAYS_INLINE Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

ALWAYS_INLINE void store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }
ALWAYS_INLINE Floats splat(float value) { return value - Floats{}; }
ALWAYS_INLINE Ints splat(int32_t value) { return value - Ints{}; }

}  // namespace kernels
