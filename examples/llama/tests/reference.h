/* A tiny Llama with random weights, its files, and its logits from plain loops in f64. */
#ifndef EXAMPLES_LLAMA_TESTS_REFERENCE_H
#define EXAMPLES_LLAMA_TESTS_REFERENCE_H

#include <stdbool.h>
#include <stdint.h>

/* tests/check.sh writes these into config.json. */
enum { LAYERS = 2, WIDTH = 48, HIDDEN = 80, HEADS = 4, KV_HEADS = 2, HEAD = 16, VOCABULARY = 270, POSITIONS = 40 };

/* The old style is one f32 file of bare names, with its own head and plain RoPE. The new one is bf16 shards, with a
 * tied head and Llama 3's scaling. */
typedef enum { OLD, NEW, STYLES } style;

/* Draws the weights, which bf16 holds exactly. */
void reference_init(void);

bool reference_save(const char *folder, style s);
void reference_logits(style s, const int32_t *ids, int count, double (*logits)[VOCABULARY]);

#endif
