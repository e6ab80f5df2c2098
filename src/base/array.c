#include "base/array.h"

#include <stdlib.h>

void *nfi_array_reserve(void *items, size_t *capacity, size_t count, size_t item_size) {
    if (count <= *capacity)
        return items;
    const size_t grown = count < 8 ? 16 : 2 * count;
    void *larger = reallocarray(items, grown, item_size);
    if (larger)
        *capacity = grown;
    return larger;
}
