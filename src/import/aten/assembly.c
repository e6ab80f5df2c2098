/* Ops that join, pad, repeat and reorder. */
#include "import/aten/aten.h"

/* PyTorch skips a tensor of shape [0], whatever the rank of the others. */
nf_tensor *nfi_aten_cat(nfi_node_call *call) {
    int count, kept = 0;
    nf_tensor **tensors = nfi_aten_promoted(call, "tensors", &count);
    if (!tensors)
        return NULL;
    for (int i = 0; i < count; i++)
        if (nfi_rank(tensors[i]) != 1 || nf_numel(tensors[i]) != 0)
            tensors[kept++] = tensors[i];
    return kept ? nf_concat(call->c, tensors, kept, nfi_aten_dim(call, tensors[0], 0)) : tensors[0];
}

nf_tensor *nfi_aten_stack(nfi_node_call *call) {
    int count;
    nf_tensor **tensors = nfi_aten_promoted(call, "tensors", &count);
    return nf_stack(call->c, tensors, count, (int)nfi_arg_int(call, "dim", 0));
}

/* hstack and vstack, whose variant is the least rank. */
nf_tensor *nfi_aten_stack_along(nfi_node_call *call) {
    int count;
    nf_tensor **tensors = nfi_aten_promoted(call, "tensors", &count);
    if (!tensors)
        return NULL;
    for (int i = 0; i < count; i++)
        while (tensors[i] && nfi_rank(tensors[i]) < call->op->variant)
            tensors[i] = nf_unsqueeze(call->c, tensors[i], 0);
    return nf_concat(call->c, tensors, count, call->op->variant == 1 && nfi_rank(tensors[0]) > 1);
}

nf_tensor *nfi_aten_flip(nfi_node_call *call) {
    const nfi_ints axes = nfi_aten_ints(call, "dims");
    return axes.n ? nf_flip(call->c, nfi_aten_self(call), axes.at, axes.n) : nfi_aten_self(call);
}

/* The variant is the axis. */
nf_tensor *nfi_aten_flip_axis(nfi_node_call *call) {
    return nf_flip(call->c, nfi_aten_self(call), NF_DIMS(call->op->variant));
}

nf_tensor *nfi_aten_rot90(nfi_node_call *call) {
    nf_ctx *c = call->c;
    nf_tensor *x = nfi_aten_self(call);
    const nfi_ints given = nfi_aten_ints(call, "dims");
    const int64_t axes[] = {nfi_aten_axis(call, x, given.at[0]), nfi_aten_axis(call, x, given.n ? given.at[1] : 1)};
    const int64_t turns = nfi_arg_int(call, "k", 1) & 3;
    if (turns % 2 == 0)
        return turns ? nf_flip(c, x, axes, 2) : x;
    return nf_transpose(c, nf_flip(c, x, &axes[turns == 1], 1), (int)axes[0], (int)axes[1]);
}

/* tril, and with the variant 1 triu. */
nf_tensor *nfi_aten_triangle(nfi_node_call *call) {
    return (call->op->variant ? nf_triu : nf_tril)(call->c, nfi_aten_self(call), nfi_arg_int(call, "diagonal", 0));
}

static nf_tensor *pad_circular(const nfi_node_call *call, nf_tensor *x, const int64_t *pads, int count) {
    nf_ctx *c = call->c;
    for (int i = 0; i < count / 2; i++) {
        const int64_t before = pads[2 * i], after = pads[2 * i + 1], length = nf_dim(x, -1 - i);
        if (!nfi_aten_require(call, before >= 0 && after >= 0 && before <= length && after <= length,
                              "a circular pad must be from 0 to the axis's length"))
            return NULL;
        nf_tensor *parts[] = {nf_slice(c, x, -1 - i, length - before, length, 1), x,
                              nf_slice(c, x, -1 - i, 0, after, 1)};
        x = nf_concat(c, parts, 3, -1 - i);
    }
    return x;
}

static double padding_for(const nf_tensor *x, double value) {
    const nf_dtype dtype = nf_tensor_dtype(x);
    return nfi_is_float(dtype) ? nfi_finite_in(dtype, value) : dtype == NF_BOOL ? value != 0 : trunc(value);
}

/* The variant is the mode, unless an argument names one. */
nf_tensor *nfi_aten_pad(nfi_node_call *call) {
    nf_tensor *x = nfi_aten_self(call);
    int64_t pads[2 * NF_MAX_DIMS];
    const int count = nfi_arg_ints(call, nfi_arg_given(call, "pad") ? "pad" : "padding", pads, 2 * NF_MAX_DIMS);
    const char *name = nfi_arg_string(call, "mode", "constant");
    if (strcmp(name, "circular") == 0)
        return pad_circular(call, x, pads, count);
    const nf_pad_mode mode = strcmp(name, "reflect") == 0     ? NF_PAD_REFLECT
                             : strcmp(name, "replicate") == 0 ? NF_PAD_REPLICATE
                                                              : call->op->variant;
    return count ? nf_pad(call->c, x, pads, count, mode, padding_for(x, nfi_arg_float(call, "value", 0))) : x;
}

nf_tensor *nfi_aten_pad_sequence(nfi_node_call *call) {
    nf_ctx *c = call->c;
    int count;
    nf_tensor **sequences = nfi_aten_promoted(call, "sequences", &count);
    if (!sequences)
        return NULL;
    const bool left = strcmp(nfi_arg_string(call, "padding_side", "right"), "left") == 0;
    int64_t longest = 0;
    for (int i = 0; i < count; i++)
        longest = nfi_max(longest, nf_dim(sequences[i], 0));
    for (int i = 0; i < count; i++) {
        const int rank = nfi_rank(sequences[i]);
        if (!nfi_aten_require(call, rank > 0, "a sequence has no axis"))
            return NULL;
        int64_t pads[2 * NF_MAX_DIMS] = {0};
        pads[2 * rank - 1 - left] = longest - nf_dim(sequences[i], 0);
        sequences[i] = nf_pad(c, sequences[i], pads, 2 * rank, NF_PAD_CONSTANT,
                              padding_for(sequences[i], nfi_arg_float(call, "padding_value", 0)));
    }
    return nf_stack(c, sequences, count, !nfi_arg_bool(call, "batch_first", false));
}

/* repeat, and tile, which takes fewer counts than there are axes. */
nf_tensor *nfi_aten_repeat(nfi_node_call *call) {
    nf_tensor *x = nfi_aten_self(call);
    const nfi_ints given = nfi_aten_ints(call, nfi_arg_given(call, "dims") ? "dims" : "repeats");
    const int n = (int)nfi_max(given.n, nfi_rank(x));
    int64_t counts[NF_MAX_DIMS];
    for (int i = 0; i < n; i++)
        counts[i] = i < n - given.n ? 1 : given.at[i - (n - given.n)];
    return nf_repeat(call->c, x, counts, n);
}

/* Each position i, repeats[i] times: the number of runs that have ended by each place. */
static nf_tensor *repeated_positions(const nfi_node_call *call, nf_tensor *repeats) {
    nf_ctx *c = call->c;
    int64_t total = nfi_arg_int(call, "output_size", -1);
    if (total < 0)
        nf_read(c, nf_sum(c, repeats, NF_ALL_AXES, 0), &total, sizeof total);
    nf_tensor *marks = nf_zeros(c, NF_I64, NF_DIMS(nfi_min(total, INT64_MAX - 1) + 1));
    marks = nf_scatter_add(c, marks, 0, nf_cumsum(c, repeats, 0), nf_ones(c, NF_I64, NF_SCALAR));
    return nf_slice(c, nf_cumsum(c, marks, 0), 0, 0, total, 1);
}

nf_tensor *nfi_aten_repeat_interleave(nfi_node_call *call) {
    nf_ctx *c = call->c;
    if (!nfi_arg_given(call, "self"))
        return nfi_as(c, repeated_positions(call, nfi_aten_self(call)), nf_tensor_dtype(nfi_aten_self(call)));
    nf_tensor *x = nfi_aten_self(call);
    x = nfi_arg_given(call, "dim") ? x : nfi_merge_axes(c, x, 0, nfi_rank(x));
    const int axis = nfi_aten_dim(call, x, 0);
    if (nfi_arg(call, "repeats")->kind == NFI_VALUE_TENSOR) {
        nf_tensor *repeats = nf_expand(c, nfi_arg_tensor(call, "repeats"), NF_DIMS(nf_dim(x, axis)));
        return nf_index_select(c, x, axis, repeated_positions(call, repeats));
    }
    x = nf_unsqueeze(c, x, axis + 1);
    if (!x)
        return NULL;
    nfi_ints dims = nfi_dims_of(x);
    dims.at[axis + 1] = nfi_arg_int(call, "repeats", 1);
    return nfi_merge_axes(c, nf_expand(c, x, dims.at, dims.n), axis, axis + 2);
}

nf_tensor *nfi_aten_roll(nfi_node_call *call) {
    const nfi_ints axes = nfi_aten_ints(call, "dims"), shifts = nfi_aten_ints(call, "shifts");
    return nf_roll(call->c, nfi_aten_self(call), shifts.at, shifts.n, axes.n ? axes.at : NULL, axes.n ? axes.n : -1);
}

nf_tensor *nfi_aten_diff(nfi_node_call *call) {
    nf_ctx *c = call->c;
    nf_tensor *given[] = {nfi_arg_tensor(call, "prepend"), nfi_aten_self(call), nfi_arg_tensor(call, "append")};
    const int axis = nfi_aten_dim(call, given[1], -1);
    nf_dtype dtype = 0;
    for (int i = 0; i < 3; i++)
        dtype = nfi_promote_types(dtype, nf_tensor_dtype(given[i]));
    int count = 0;
    for (int i = 0; i < 3; i++)
        if (given[i])
            given[count++] = nfi_as(c, given[i], dtype);
    nf_tensor *x = nf_concat(c, given, count, axis);
    for (int64_t n = nfi_arg_int(call, "n", 1); n > 0 && nf_dim(x, axis) > 0; n--)
        x = (dtype == NF_BOOL ? nf_ne : nf_sub)(c, nf_slice(c, x, axis, 1, INT64_MAX, 1),
                                                nf_slice(c, x, axis, 0, -1, 1));
    return x;
}

nf_tensor *nfi_aten_channel_shuffle(nfi_node_call *call) {
    nf_ctx *c = call->c;
    nf_tensor *groups = nfi_replace_axes(c, nfi_aten_self(call), 1, 2, NF_DIMS(nfi_arg_int(call, "groups", 1), -1));
    return nfi_merge_axes(c, nf_transpose(c, groups, 1, 2), 1, 3);
}

/* What copy_ and fill_ leave in self. */
nf_tensor *nfi_aten_copy(nfi_node_call *call) {
    nf_tensor *x = nfi_aten_self(call), *source = nfi_aten_filler(call, nfi_aten_operand(call, 1), nf_tensor_dtype(x));
    while (nfi_rank(source) > nfi_rank(x) && nf_dim(source, 0) == 1)
        source = nf_squeeze(call->c, source, 0);
    return nfi_expand_as(call->c, source, x);
}

/* slice_scatter, and select_scatter, which has an index. */
nf_tensor *nfi_aten_slice_scatter(nfi_node_call *call) {
    nf_ctx *c = call->c;
    nf_tensor *x = nfi_aten_self(call), *source = nfi_aten_tensor_like(call, "src", x);
    const int axis = nfi_aten_dim(call, x, 0);
    const int64_t length = nf_dim(x, axis), step = nfi_arg_int(call, "step", 1);
    int64_t start = nfi_arg_int(call, "start", nfi_arg_int(call, "index", 0));
    if (nfi_arg_given(call, "index"))
        source = nf_unsqueeze(c, source, axis);
    if (!nfi_healthy(c))
        return NULL;
    start = start < 0 ? nfi_max(start + length, 0) : nfi_min(start, length);
    if (step != 1) {
        nf_tensor *places = nf_slice(c, nfi_iota(c, length), 0, start, nfi_arg_int(call, "end", INT64_MAX), step);
        return nf_scatter(c, x, axis, nfi_expand_as(c, nfi_along_axis(c, places, axis, nfi_rank(x)), source), source);
    }
    nf_tensor *parts[] = {nf_slice(c, x, axis, 0, start, 1), source,
                          nf_slice(c, x, axis, start + nf_dim(source, axis), length, 1)};
    return nf_concat(c, parts, 3, axis);
}
