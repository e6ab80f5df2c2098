/* A binary heap in an array of the caller's, with the highest score on top and, among equals, the lowest index. */
#ifndef EXAMPLES_LLM_HEAP_H
#define EXAMPLES_LLM_HEAP_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    double score;
    size_t index;
} heap_item;

typedef struct {
    heap_item *items;
    size_t count;
} heap;

static inline bool heap_precedes(heap_item a, heap_item b) {
    return a.score > b.score || (a.score == b.score && a.index < b.index);
}

static inline void heap_push(heap *h, heap_item item) {
    size_t at = h->count++;
    for (; at > 0 && heap_precedes(item, h->items[(at - 1) / 2]); at = (at - 1) / 2)
        h->items[at] = h->items[(at - 1) / 2];
    h->items[at] = item;
}

/* The item is also left just past the heap's new end. */
static inline heap_item heap_pop(heap *h) {
    const heap_item top = h->items[0], last = h->items[--h->count];
    size_t at = 0;
    for (size_t child = 1; child < h->count; at = child, child = 2 * at + 1) {
        child += child + 1 < h->count && heap_precedes(h->items[child + 1], h->items[child]);
        if (!heap_precedes(h->items[child], last))
            break;
        h->items[at] = h->items[child];
    }
    h->items[at] = last;
    h->items[h->count] = top;
    return top;
}

#endif
