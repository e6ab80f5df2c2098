#include "generic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 3, SAMPLES = 48, OPERAND_TEXT = 32 };

static nf_tensor *variance(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags) {
    return nf_var(c, x, axes, naxes, 1, flags);
}

/* Over one axis, or over all. */
static nf_tensor *argmax(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags) {
    return naxes == 1 ? nf_argmax(c, x, (int)axes[0], flags) : nf_argmax(c, nf_reshape(c, x, NF_DIMS(-1)), 0, flags);
}

static nf_tensor *to_f32(nf_ctx *c, nf_tensor *x) {
    return nf_cast(c, x, NF_F32);
}

/* The check hands every input over as f64. */
static nf_tensor *where(nf_ctx *c, nf_tensor *a, nf_tensor *b, nf_tensor *mask) {
    return nf_where(c, nf_cast(c, mask, NF_BOOL), a, b);
}

struct generic_op {
    const char *name;
    nf_tensor *(*unary)(nf_ctx *, nf_tensor *);
    nf_tensor *(*binary)(nf_ctx *, nf_tensor *, nf_tensor *);
    nf_tensor *(*masked)(nf_ctx *, nf_tensor *, nf_tensor *, nf_tensor *);
    nf_tensor *(*reduce)(nf_ctx *, nf_tensor *, const int64_t *, int, uint32_t);
    nf_dtype result; /* 0 for that of the inputs */
    double mean;     /* of the inputs: a mean of zero-mean numbers is too small to check */
};

static const struct generic_op ops[] = {
    {"copy", .unary = nf_clone},
    {"cast", .unary = to_f32, .result = NF_F32},
    {"exp", .unary = nf_exp},
    {"sigmoid", .unary = nf_sigmoid},
    {"tanh", .unary = nf_tanh},
    {"silu", .unary = nf_silu},
    {"add", .binary = nf_add},
    {"mul", .binary = nf_mul},
    {"div", .binary = nf_div},
    {"gt", .binary = nf_gt, .result = NF_BOOL},
    {"where", .masked = where},
    {"sum", .reduce = nf_sum},
    {"mean", .reduce = nf_mean, .mean = 1},
    {"max", .reduce = nf_max},
    {"var", .reduce = variance},
    {"argmax", .reduce = argmax, .result = NF_I64},
};

static int arity_of(const struct generic_op *op) {
    return op->masked ? 3 : op->binary ? 2 : 1;
}

static bool is_mask(const work *w, int input) {
    return w->op->masked && input == 2;
}

/* Distinct letters, each of which names one of the first `rank` extents. */
static bool are_axes(const char *letters, int rank) {
    for (const char *at = letters; *at; at++)
        if (*at < 'a' || *at >= 'a' + rank || strchr(at + 1, *at))
            return false;
    return true;
}

static bool parse_operand(work *w, int input, char *text, int rank) {
    char *suffix = text + strcspn(text, "+:");
    w->storage[input].offset = strcmp(suffix, "+1") == 0;
    w->storage[input].step = strcmp(suffix, ":2") == 0 ? 2 : 1;
    if (*suffix && !w->storage[input].offset && w->storage[input].step == 1)
        return false;
    *suffix = '\0';
    if (!*text || !are_axes(text, rank))
        return false;
    snprintf(w->storage[input].order, sizeof w->storage[input].order, "%.3s", text);
    for (int axis = 0; axis < rank; axis++)
        w->layout.inputs[input][axis] = strchr(text, 'a' + axis) ? (char)('a' + axis) : BROADCAST_AXIS;
    return true;
}

static bool parse_operands(work *w, char *text, int rank) {
    char *arrow = strstr(text, "->");
    if (!arrow != !w->op->reduce || (arrow && !are_axes(arrow + 2, rank)))
        return false;
    for (int axis = 0, kept = 0; axis < rank; axis++) {
        if (arrow && !strchr(arrow + 2, 'a' + axis))
            continue;
        w->layout.output[kept++] = (char)('a' + axis);
        w->layout.samples[axis] = SAMPLES;
    }
    if (arrow)
        *arrow = '\0';
    for (int i = 0; i < arity_of(w->op); i++)
        if (!text || !parse_operand(w, i, strsep(&text, ","), rank))
            return false;
    return !text && strlen(w->storage[0].order) == (size_t)rank && (!arrow || strlen(w->layout.output) < (size_t)rank);
}

bool generic_parse(work *w, const char *name) {
    char kind[16], op[16], sizes[64], operands[OPERAND_TEXT];
    int used = 0, rank = 0;
    if (sscanf(name, "%15s %15s %63[0-9x] %31s%n", kind, op, sizes, operands, &used) != 4 ||
        (name[used] && strcmp(name + used, " f32") != 0))
        return false;
    w->kind = GENERIC;
    w->dtype = name[used] ? NF_F32 : w->dtype;
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++)
        if (strcmp(op, ops[i].name) == 0 && strcmp(kind, ops[i].reduce ? "reduce" : "pointwise") == 0)
            w->op = &ops[i];
    for (char *rest = sizes; rest; rank++) {
        const int64_t extent = strtoll(strsep(&rest, "x"), NULL, 10);
        if (rank == MAX_RANK || extent < 1 || extent > INT32_MAX)
            return false;
        w->extents[rank] = extent;
    }
    return w->op && parse_operands(w, operands, rank);
}

static double bytes_of(const work *w, const char *axes, nf_dtype dtype) {
    double bytes = (double)nf_dtype_size(dtype);
    for (; *axes; axes++)
        bytes *= (double)w->extents[*axes - 'a'];
    return bytes;
}

double generic_bytes(const work *w) {
    double bytes = bytes_of(w, w->layout.output, w->op->result ? w->op->result : w->dtype);
    for (int i = 0; i < arity_of(w->op); i++)
        bytes += bytes_of(w, w->storage[i].order, is_mask(w, i) ? NF_BOOL : w->dtype);
    return bytes;
}

nf_tensor *generic_input(nf_ctx *c, const work *w, int input) {
    const work_storage *storage = &w->storage[input];
    const char *axes = w->layout.inputs[input];
    const int stored = (int)strlen(storage->order), rank = (int)strlen(axes);
    int64_t dims[MAX_RANK] = {1, 1, 1}, places[MAX_RANK], count = storage->step;
    for (int i = 0; i < stored; i++)
        count *= dims[i] = w->extents[storage->order[i] - 'a'];
    for (int axis = 0, spare = stored; axis < rank; axis++)
        places[axis] = axes[axis] == BROADCAST_AXIS ? spare++ : strchr(storage->order, axes[axis]) - storage->order;

    nf_scope scope = nf_scope_begin(c);
    nf_tensor *memory = nf_normal(c, w->dtype, NF_DIMS(count + storage->offset), w->op->mean, 1);
    if (is_mask(w, input))
        memory = nf_gt_scalar(c, memory, 0);
    nf_tensor *elements = nf_slice(c, memory, 0, storage->offset, INT64_MAX, storage->step);
    return nf_scope_end(c, scope, nf_permute(c, nf_reshape(c, elements, dims, rank), places, rank));
}

nf_tensor *generic_forward(nf_ctx *c, const work *w, nf_tensor *const *inputs) {
    if (w->op->unary)
        return w->op->unary(c, inputs[0]);
    if (w->op->binary)
        return w->op->binary(c, inputs[0], inputs[1]);
    if (w->op->masked)
        return w->op->masked(c, inputs[0], inputs[1], inputs[2]);
    int64_t axes[MAX_RANK];
    int count = 0;
    for (int axis = 0; w->layout.inputs[0][axis]; axis++)
        if (!strchr(w->layout.output, 'a' + axis))
            axes[count++] = axis;
    return w->op->reduce(c, inputs[0], axes, count, 0);
}
