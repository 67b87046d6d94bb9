/* Runs the model on raw files, one for each input, and prints the start of each output.
 * With no files, the inputs are zeros. */
#include <stdio.h>
#include <time.h>

#include "model.h"

static _Alignas(64) unsigned char memory[MODEL_PORT_BYTES];

static void *reserve(const model_tensor *tensor) {
  static size_t used;
  void *start = memory + used;
  used += (tensor->bytes + 63) / 64 * 64;
  return start;
}

static int read_exactly(const char *path, void *data, size_t bytes) {
  FILE *file = fopen(path, "rb");
  if (!file) return 0;
  const int fits = fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF;
  fclose(file);
  return fits;
}

static void print_output(int output, const void *data) {
  const model_tensor *tensor = &model_outputs[output];
  size_t count = 1;
  printf("%s [", tensor->name);
  for (int axis = 0; axis < tensor->rank; ++axis) {
    count *= (size_t)model_output_size(output, axis);
    printf(axis ? ", %lld" : "%lld", (long long)model_output_size(output, axis));
  }
  printf("]:");
  for (size_t index = 0; index < count && index < 8; ++index) {
    printf(" %g", model_element(tensor, data, index));
  }
  puts(count > 8 ? " ..." : "");
}

int main(int argc, char **argv) {
  const void *inputs[MODEL_INPUT_COUNT + 1];
  void *outputs[MODEL_OUTPUT_COUNT];
  if (argc > 1 && argc != MODEL_INPUT_COUNT + 1) {
    fprintf(stderr, "Give %d raw file(s), one for each input.\n", MODEL_INPUT_COUNT);
    return 2;
  }
  for (int input = 0; input < MODEL_INPUT_COUNT; ++input) {
    const model_tensor *tensor = &model_inputs[input];
    void *data = reserve(tensor);
    if (argc > 1 && !read_exactly(argv[input + 1], data, tensor->bytes)) {
      fprintf(stderr, "%s must be a readable file of %zu bytes, for input %s.\n", argv[input + 1],
              tensor->bytes, tensor->name);
      return 2;
    }
    inputs[input] = data;
  }
  for (int output = 0; output < MODEL_OUTPUT_COUNT; ++output) {
    outputs[output] = reserve(&model_outputs[output]);
  }

  const clock_t start = clock();
  const model_status status = model_run(inputs, outputs);
  const double milliseconds = 1000.0 * (double)(clock() - start) / CLOCKS_PER_SEC;
  if (status != MODEL_OK) {
    fprintf(stderr, "The model cannot run on these inputs: status %d in model.h.\n", (int)status);
    return 1;
  }
  for (int output = 0; output < MODEL_OUTPUT_COUNT; ++output) print_output(output, outputs[output]);
  printf("First run: %.2f ms\n", milliseconds);
  return 0;
}
