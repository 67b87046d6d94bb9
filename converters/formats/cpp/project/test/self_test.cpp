// Runs the model twice on one seeded input, and compares it with what ONNX Runtime computed.
#include <math.h>
#include <stdio.h>

#include "embed.h"
#include "model.h"

EMBED(self_test_data, "self_test.bin");
extern "C" const unsigned char self_test_data[];

namespace {

struct Expected {
  size_t offset;  // in self_test.bin
  size_t rows, row_length;
  float tolerance;  // on the error's norm, as a share of the output's
  bool any_order;   // the rows are a selection, where a near tie may fall either way
};

const size_t INPUT_OFFSETS[] = {@INPUT_OFFSETS@};
const Expected EXPECTED[] = {
    @EXPECTED@};

alignas(64) unsigned char memory[MODEL_PORT_BYTES];

double squared_distance(const model_tensor* tensor, const void* a, size_t row_a, const void* b,
                        size_t row_b, size_t length) {
  double sum = 0;
  for (size_t index = 0; index < length; ++index) {
    const double x = model_element(tensor, a, row_a * length + index);
    const double y = b ? model_element(tensor, b, row_b * length + index) : 0;
    const bool both_undefined = isnan(x) && isnan(y), same = x == y || both_undefined;
    if (!same && (b || isfinite(x))) sum += (x - y) * (x - y);
  }
  return sum;
}

double relative_error(int output, const void* actual) {
  const model_tensor* tensor = &model_outputs[output];
  const Expected& expected = EXPECTED[output];
  const void* data = self_test_data + expected.offset;
  const size_t length = expected.row_length;
  size_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= size_t(model_output_size(output, axis));
  if (!expected.any_order && count != expected.rows * length) return INFINITY;

  double error = 0, norm = 0;
  for (size_t row = 0; row < expected.rows; ++row) {
    const double size = squared_distance(tensor, data, row, nullptr, 0, length);
    double best = size;
    if (!expected.any_order) best = squared_distance(tensor, data, row, actual, row, length);
    for (size_t step = 0; expected.any_order && best > 0 && step < count / length; ++step) {
      const size_t other = (row + step) % (count / length);
      best = fmin(best, squared_distance(tensor, data, row, actual, other, length));
    }
    error += best, norm += size;
  }
  return norm > 0 ? sqrt(error / norm) : sqrt(error);
}

}  // namespace

int main() {
  const void* inputs[MODEL_INPUT_COUNT + 1];
  void* outputs[MODEL_OUTPUT_COUNT];
  for (int input = 0; input < MODEL_INPUT_COUNT; ++input) {
    inputs[input] = self_test_data + INPUT_OFFSETS[input];
  }
  size_t used = 0;
  for (int output = 0; output < MODEL_OUTPUT_COUNT; ++output) {
    outputs[output] = memory + used;
    used += (model_outputs[output].bytes + 63) / 64 * 64;
  }

  // The second run finds the arena dirty, as every run but the first does.
  bool passed = model_run(inputs, outputs) == MODEL_OK && model_run(inputs, outputs) == MODEL_OK;
  for (int output = 0; passed && output < MODEL_OUTPUT_COUNT; ++output) {
    const double error = relative_error(output, outputs[output]);
    const double allowed = EXPECTED[output].tolerance;
    printf("%s: relative error %.3g, allowed %g\n", model_outputs[output].name, error, allowed);
    passed = error <= allowed;
  }
  puts(passed ? "PASSED" : "FAILED");
  return passed ? 0 : 1;
}
