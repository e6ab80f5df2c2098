/* JSON from files that nobody vouches for. */
#ifndef NFI_IO_JSON_H
#define NFI_IO_JSON_H

#include "base/error.h"

#include <jansson.h>

/* The first is the safetensors format's own limit. */
enum { NFI_JSON_BYTES = 100000000, NFI_JSON_DEPTH = 32, NFI_JSON_VALUES = 4000000, NFI_MOST_TENSORS = 250000 };

/* Parses an object, after one quick pass has shown that it is within the limits. Duplicate keys are refused. */
json_t *nfi_json_parse_object(const unsigned char *text, size_t size, const char *path, nfi_error *error);

#endif
