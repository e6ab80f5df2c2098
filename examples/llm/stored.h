/* Checking a folder's weights against its config.json, before any is read. */
#ifndef EXAMPLES_LLM_STORED_H
#define EXAMPLES_LLM_STORED_H

#include <neuralforge/neuralforge.h>
#include <stdbool.h>

bool holds(const nf_archive *archive, const char *name);

/* Complains unless the tensor is there, as floats of this shape. For a vector, dims[1] is 0. */
bool check_stored(const nf_archive *archive, const char *folder, const char *name, const int64_t dims[2]);

#endif
