// Convolutions and matrix products, in float and in int8. Images are channels-last.
#pragma once

#include "common.h"

namespace kernels {

// Dense weights are stored in panels of this many output channels, whatever the processor:
// float as [panel][input][PANEL], int8 as [panel][input / QUAD][PANEL][QUAD].
constexpr Size PANEL = 16, QUAD = 4;

// Arrays with one entry per output channel are padded to whole panels.
struct FloatLayer {
  const float* weights;
  const float* bias;  // may be null
  float low, high;    // the fused activation
};

struct Int8Layer {
  const int8_t* weights;
  const int32_t* bias;                // may be null
  const int32_t* weight_sums;         // of the weights, less their zero points
  const int32_t* weight_zero_points;  // null when they are all 0
  const float* scales;                // input scale * weight scale / output scale
  int32_t input_zero_point;
  Rounding rounding;
};

// Each output pixel is the product of the weights with some runs of adjacent input elements.
// A matrix product has one run. A convolution has one per kernel row, on an input that is
// padded already. In int8, a run is read up to the next multiple of QUAD.
struct Patches {
  Size counts[4];  // output pixels along batch, depth, height and width
  Size steps[4];   // input elements between neighbouring patches along each of these
  Sizes runs;      // where each run starts in its patch
  Size run_length;
  Size channels, output_step;  // output channels to compute, and elements between pixels
};

void dense(const Patches&, const FloatLayer&, const float* input, float* output);
void dense(const Patches&, const Int8Layer&, const int8_t* input, int8_t* output);

// Put a [rows, columns] matrix that is known only at run time into panels.
void pack(Size rows, Size columns, const float* matrix, float* panels);
void pack(Size rows, Size columns, const int8_t* matrix, int32_t zero_point, int8_t* panels,
          int32_t* sums);

// One filter per channel, for PANEL channels or more. Weights are [height][width][channel].
struct Planes {
  Size batch, channels;
  Window y, x;
};

void depthwise(const Planes&, const FloatLayer&, const float* input, float* output);
void depthwise(const Planes&, const Int8Layer&, const int8_t* input, int8_t* output);

}  // namespace kernels
