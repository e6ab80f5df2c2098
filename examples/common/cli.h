/* The command line, and how the examples complain. */
#ifndef EXAMPLES_CLI_H
#define EXAMPLES_CLI_H

#include "options.h" /* of src/cli/options */

#include <neuralforge/neuralforge.h>
#include <stdbool.h>

enum { EXIT_SKIPPED = 77 };

/* Prints a line on stderr, and returns false. */
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* What main returns: the code, or EXIT_FAILURE with a complaint if what was printed could not be written. */
int exit_status(int code);

/* Complains with the context's error, if it has one. */
bool healthy(nf_ctx *c);

/* Complains and exits unless a context can be made on this device: as skipped if it is a GPU, there is none and
 * NF_REQUIRE_GPU=1 is not set, and otherwise as failed. */
void require_test_device(const char *device);

bool on_gpu(const nf_ctx *c);

/* For a size that stays 0 until the device is known. */
void set_default(int64_t *value, int64_t fallback);

#endif
