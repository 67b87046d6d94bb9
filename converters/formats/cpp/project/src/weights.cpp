#include "embed.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights.bin is little-endian");

EMBED(model_weights, "weights.bin");
