/* What the backends and the ops of primitives/rows/decode.def agree on. */
#ifndef NFI_PRIMITIVES_DECODE_H
#define NFI_PRIMITIVES_DECODE_H

#include "primitives/op.h"

#include <neuralforge/decode.h>

enum { NFI_MATVEC_INPUTS = NFI_MATVEC_ZERO_POINTS + 1 };

/* Whether MATVEC takes these inputs, of which x may have any rank: a few rows that fit a block's registers, in whole
 * aligned vectors of 16 bytes. The rows and the groups of a quantised weight must be in whole eights. */
bool nfi_matvec_fits(const nfi_view *const in[NFI_MATVEC_INPUTS], int64_t group_size);

/* With more rows of halves than this, tiles may multiply by a quantised weight faster than MATVEC does. */
enum { NFI_QUANT_STREAMED_ROWS = 2 };

enum { NFI_PAGED_COUNTERS = 1024, NFI_PAGED_GRANULE = 8 };

#endif
