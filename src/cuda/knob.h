/* Overrides of launch parameters from the environment, for tuning. */
#ifndef NFI_CUDA_KNOB_H
#define NFI_CUDA_KNOB_H

#include <stdlib.h>

static inline int nfi_knob_value(const char *variable, int fallback) {
    const char *value = getenv(variable);
    return value ? (int)strtol(value, NULL, 10) : fallback;
}
#define nfi_knob(name, fallback) nfi_knob_value("NFK_" name, fallback)

#endif
