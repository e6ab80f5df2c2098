/* The process-wide log: the user's callback, or stderr when NF_LOG asks for it. */
#ifndef NFI_BASE_LOG_H
#define NFI_BASE_LOG_H

#include "base/error.h"

#include <neuralforge/context.h>
#include <stdbool.h>

/* Cheap enough for every launch. */
bool nfi_log_enabled(nf_log_level level);

void nfi_log(nf_log_level level, const char *format, ...) NFI_PRINTF(2, 3);

#endif
