#include "bpe.h"

#include "heap.h"

#include <stdlib.h>

enum { ABSORBED = -1 };

bool bpe_init(bpe *b, size_t merges) {
    *b = (bpe){.slot_count = 2 * merges + 1};
    b->slots = calloc(b->slot_count, sizeof *b->slots);
    return b->slots != NULL;
}

void bpe_free(bpe *b) {
    free(b->slots);
}

/* The pair's slot, or the empty one where it would go. */
static bpe_merge *slot_of(const bpe *b, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15U;
    size_t at = (hash >> 32) % b->slot_count;
    while (b->slots[at].rank && (b->slots[at].left != left || b->slots[at].right != right))
        at = (at + 1) % b->slot_count;
    return &b->slots[at];
}

void bpe_add(bpe *b, int32_t left, int32_t right, int32_t merged) {
    *slot_of(b, left, right) = (bpe_merge){left, right, merged, ++b->merges};
}

/* A linked list over the word's positions, in which `count` stands for none. */
typedef struct {
    const bpe *table;
    int32_t *ids;
    size_t count;
    struct {
        size_t before, after;
    } * links;
    heap pairs; /* by the position of the left token; one is stale if either token has since changed */
} word;

static const bpe_merge *merge_at(const word *w, size_t at) {
    if (at == w->count || w->ids[at] == ABSORBED || w->links[at].after == w->count)
        return NULL;
    const bpe_merge *merge = slot_of(w->table, w->ids[at], w->ids[w->links[at].after]);
    return merge->rank ? merge : NULL;
}

static void offer_pair(word *w, size_t at) {
    const bpe_merge *merge = merge_at(w, at);
    if (merge)
        heap_push(&w->pairs, (heap_item){-merge->rank, at});
}

static void merge_all(word *w) {
    for (size_t at = 0; at < w->count; at++) {
        w->links[at].before = at ? at - 1 : w->count;
        w->links[at].after = at + 1;
        offer_pair(w, at);
    }
    while (w->pairs.count > 0) {
        const heap_item pair = heap_pop(&w->pairs);
        const bpe_merge *merge = merge_at(w, pair.index);
        if (!merge || -merge->rank != pair.score)
            continue;
        const size_t at = pair.index, right = w->links[at].after, next = w->links[right].after;
        w->ids[at] = merge->merged;
        w->ids[right] = ABSORBED;
        w->links[at].after = next;
        if (next < w->count)
            w->links[next].before = at;
        offer_pair(w, w->links[at].before);
        offer_pair(w, at);
    }
}

bool bpe_apply(const bpe *b, int32_t *ids, size_t *count) {
    if (*count < 2)
        return true;
    word w = {.table = b, .ids = ids, .count = *count};
    w.links = calloc(w.count, sizeof *w.links);
    w.pairs.items = calloc(2 * w.count, sizeof *w.pairs.items); /* a merge takes one pair, and offers two */
    const bool ok = w.links && w.pairs.items;
    if (ok) {
        merge_all(&w);
        *count = 0;
        for (size_t at = 0; at < w.count; at = w.links[at].after)
            ids[(*count)++] = ids[at];
    }
    free(w.links);
    free(w.pairs.items);
    return ok;
}
