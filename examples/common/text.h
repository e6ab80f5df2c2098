/* The text, split for training and evaluation, and the windows drawn from it.
 *
 * A window is context + 1 bytes: the inputs, and one further on the targets. The text is cut into equal sections, and
 * the last window of each is held out. So the held-out text is spread through the file, and no training window
 * touches it. */
#ifndef EXAMPLES_TEXT_H
#define EXAMPLES_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    unsigned char *bytes;
    int64_t size, window, sections, section_size;
} text;

/* Says what is wrong on stderr and returns false. Call text_free either way. */
bool text_load(text *t, const char *path, int64_t context);
void text_free(text *t);

/* Each writes one window. */
void text_training_window(const text *t, uint64_t *random_state, int32_t *window);
void text_held_out_window(const text *t, int64_t section, int32_t *window);

/* A number in [0, 1). Drawn on the host, so that every device sees the same batches. */
double random_fraction(uint64_t *state);

/* Prints with "?" for each byte that is no printable character of the locale, so that none can steer a terminal. */
void print_safely(const char *bytes, size_t size);

#endif
