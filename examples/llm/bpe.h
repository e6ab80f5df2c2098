/* Byte-pair encoding of one word: its bytes are merged, pair by pair, in the order of the merges' ranks. */
#ifndef EXAMPLES_LLM_BPE_H
#define EXAMPLES_LLM_BPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int32_t left, right, merged;
    int32_t rank; /* from 1; 0 marks an empty slot */
} bpe_merge;

typedef struct {
    bpe_merge *slots; /* a hash table by pair */
    size_t slot_count;
    int32_t merges;
} bpe;

/* Makes room for so many merges. Here and below, false means that memory ran out. */
bool bpe_init(bpe *b, size_t merges);
void bpe_free(bpe *b);

/* The merges added first are applied first. */
void bpe_add(bpe *b, int32_t left, int32_t right, int32_t merged);

/* Merges the ids of a word in place, in O(n log n). */
bool bpe_apply(const bpe *b, int32_t *ids, size_t *count);

#endif
