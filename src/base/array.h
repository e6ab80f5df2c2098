/* Growth for plain arrays. */
#ifndef NFI_BASE_ARRAY_H
#define NFI_BASE_ARRAY_H

#include <stddef.h>

/* Returns items, or a larger block that replaces it, with room for count (at least 1) items. Returns NULL, and leaves
 * items and *capacity as they were, when memory runs out. */
void *nfi_array_reserve(void *items, size_t *capacity, size_t count, size_t item_size);

#endif
