/* A strided window on memory: all that a backend sees of a tensor. */
#ifndef NFI_CORE_VIEW_H
#define NFI_CORE_VIEW_H

#include "core/dtype.h"

typedef struct {
    void *data; /* the first element, aligned only to the element's size; may be NULL when there is none */
    nf_dtype dtype;
    int ndim;
    int64_t dims[NF_MAX_DIMS];
    int64_t strides[NF_MAX_DIMS]; /* in elements, never negative; 0 broadcasts; arbitrary where the length is 1 */
} nfi_view;

/* A row-major view. */
nfi_view nfi_view_dense(void *data, nf_dtype dtype, const int64_t *dims, int ndim);

/* A view with no data and no gaps, with the shape of `like` and its axes in the same order in memory. */
nfi_view nfi_view_dense_like(const nfi_view *like, nf_dtype dtype);

int64_t nfi_view_numel(const nfi_view *v);

/* The length of the last axis, and the product of the others. A scalar is one row of one element. */
int64_t nfi_view_width(const nfi_view *v);
int64_t nfi_view_rows(const nfi_view *v);

bool nfi_view_is_contiguous(const nfi_view *v);
bool nfi_view_same_shape(const nfi_view *a, const nfi_view *b);
bool nfi_views_alike(const nfi_view *a, const nfi_view *b); /* one dtype, shape and strides */

/* These three change v in place, or return false and leave it alone. */
bool nfi_view_broadcast(nfi_view *v, const int64_t *dims, int ndim);
bool nfi_view_reshape(nfi_view *v, const int64_t *dims, int ndim); /* false where it would take a copy */
bool nfi_view_merge_shape(nfi_view *v, const nfi_view *other);     /* the shape to which both broadcast, row-major */

void nfi_view_transpose(nfi_view *v, int axis0, int axis1);
void nfi_view_slice(nfi_view *v, int axis, int64_t start, int64_t length, int64_t step);

/* If `second` goes on along the axis where `first` ends, with the same strides, makes *both the view of the two. It
 * may be either of them. */
bool nfi_view_join(nfi_view *both, const nfi_view *first, const nfi_view *second, int axis);

/* A row-major v as [the axes before, the axis, the axes after]. */
nfi_view nfi_view_around(const nfi_view *v, int axis);

/* For each of the indices, the start of the table's line along axis that it points into. */
nfi_view nfi_view_lines(const nfi_view *table, int axis, const nfi_view *indices);

/* "[2, 3]", for messages. The text lives until the end of the full expression or, if stored, with the struct. */
typedef struct {
    char text[NF_MAX_DIMS * 22 + 3];
} nfi_shape_text;
nfi_shape_text nfi_format_dims(const int64_t *dims, int ndim);
#define NFI_SHAPE(view) (nfi_format_dims((view)->dims, (view)->ndim).text)

/* The cheapest nest of loops over several views of one shape: axes of length 1 are dropped, the others are ordered by
 * the first view's strides, largest first, and neighbours that are contiguous in every view are merged. */
enum { NFI_LOOP_VIEWS = 4 };
typedef struct {
    int ndim; /* at least 1; the last axis is the innermost */
    int64_t dims[NF_MAX_DIMS];
    int64_t strides[NFI_LOOP_VIEWS][NF_MAX_DIMS];
} nfi_loop;
nfi_loop nfi_loop_over(const nfi_view *const *views, int count);

#endif
