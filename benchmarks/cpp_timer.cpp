// Prints the milliseconds of CPU time of each of some runs, then saves the output.
// Usage: timer RUNS INPUT.raw OUTPUT.raw OUTPUT_FLOATS. Built with -DAIDGE for Aidge's export.
#include <cstdio>
#include <cstdlib>
#include <ctime>

alignas(64) static float input[1 << 20], buffer[1 << 20];

#ifdef AIDGE
#include "forward.hpp"
template <class... Others>  // it also returns each MaxPool's indices
static const float* call(void (*forward)(const float*, float**, Others**...)) {
  float* output = nullptr;
  void* unused = nullptr;
  forward(input, &output, reinterpret_cast<Others**>(&unused)...);
  return output;
}
static const float* run() { return call(model_forward); }
#else
#include "model.h"
static const float* run() {
  const void* inputs[] = {input};
  void* outputs[] = {buffer};
  return model_run(inputs, outputs) == MODEL_OK ? buffer : nullptr;
}
#endif

int main(int, char** argv) {
  if (!std::fread(input, 1, sizeof input, std::fopen(argv[2], "rb"))) return 1;
  const float* output = run();
  for (int left = std::atoi(argv[1]); left; --left) {
    const std::clock_t start = std::clock();
    output = run();
    std::printf("%f\n", 1000.0 * double(std::clock() - start) / CLOCKS_PER_SEC);
  }
  std::fwrite(output, sizeof(float), std::size_t(std::atoi(argv[4])), std::fopen(argv[3], "wb"));
}
