#include "compiler/flow.h"

#include "base/array.h"
#include "base/integer.h"

#include <stdlib.h>

enum { POSITION_GAP = 1 << 24, POSITION_STEP = 1 << 10, LONGEST_SEARCH = 64 };

static void *out_of_memory(nfi_flow *flow) {
    nfi_fail(flow->error, NF_ERR_MEMORY, "out of host memory for compiling a graph");
    return NULL;
}

void *nfi_flow_calloc(nfi_flow *flow, size_t count, size_t size) {
    if (!nfi_flow_ok(flow))
        return NULL;
    void *memory = calloc(count ? count : 1, size);
    return memory ? memory : out_of_memory(flow);
}

/* ---- Buffers ---- */

static nfi_buffer *add_buffer(nfi_flow *flow, char *start, size_t bytes, nfi_buffer_kind kind) {
    nfi_buffer **buffers =
        nfi_array_reserve(flow->buffers, &flow->buffer_capacity, flow->buffer_count + 1, sizeof(void *));
    if (!buffers)
        return out_of_memory(flow);
    flow->buffers = buffers;
    uintptr_t *starts = nfi_array_reserve(flow->starts, &flow->start_capacity, flow->buffer_count + 1, sizeof *starts);
    if (!starts)
        return out_of_memory(flow);
    flow->starts = starts;
    starts[flow->buffer_count] = (uintptr_t)start;
    nfi_buffer *buffer = nfi_flow_calloc(flow, 1, sizeof *buffer);
    if (buffer) {
        *buffer = (nfi_buffer){.bytes = bytes, .kind = kind, .number = flow->buffer_count};
        buffer->start = start;
        buffers[flow->buffer_count++] = buffer;
    }
    return buffer;
}

static int by_address(const void *a, const void *b) {
    const uintptr_t first = (uintptr_t)((const nfi_lasting *)a)->storage->data;
    const uintptr_t second = (uintptr_t)((const nfi_lasting *)b)->storage->data;
    return (first > second) - (first < second);
}

/* The first buffer, at address 0, only makes every search end. */
static void add_lasting_buffers(nfi_flow *flow, const nfi_lasting *lasting, size_t count) {
    nfi_lasting *sorted = nfi_flow_calloc(flow, count, sizeof *sorted);
    nfi_buffer *last = sorted ? add_buffer(flow, NULL, 0, NFI_BUFFER_LASTING) : NULL;
    if (last)
        qsort(memcpy(sorted, lasting, count * sizeof *sorted), count, sizeof *sorted, by_address);
    for (size_t i = 0; last && i < count; i++) {
        nfi_storage *storage = sorted[i].storage;
        const size_t offset = (uintptr_t)storage->data - (uintptr_t)last->start;
        if (storage->bytes == 0)
            continue;
        if (offset < last->bytes) {
            last->bytes = offset + storage->bytes > last->bytes ? offset + storage->bytes : last->bytes;
            last->is_unwritten = last->is_constant = last->lends = false;
            continue;
        }
        last = add_buffer(flow, storage->data, storage->bytes, NFI_BUFFER_LASTING);
        if (last) {
            last->storage = storage;
            last->lends = sorted[i].is_replaced;
            last->is_unwritten = sorted[i].is_unwritten;
            last->is_constant = sorted[i].is_unwritten && sorted[i].is_param;
        }
    }
    free(sorted);
}

void nfi_flow_start(nfi_flow *flow, const nfi_lasting *lasting, size_t count) {
    TAILQ_INIT(&flow->nodes);
    add_lasting_buffers(flow, lasting, count);
    for (size_t i = 0; i < flow->placeholders->count && nfi_flow_ok(flow); i++) {
        nfi_storage *storage = flow->placeholders->storages[i];
        const bool held = storage->references > 1;
        nfi_buffer *buffer =
            add_buffer(flow, storage->data, storage->bytes, held ? NFI_BUFFER_OUTPUT : NFI_BUFFER_TEMPORARY);
        if (buffer && held)
            buffer->storage = storage;
    }
}

nfi_buffer *nfi_flow_new_buffer(nfi_flow *flow, size_t bytes) {
    char *start = nfi_flow_ok(flow) ? nfi_placeholders_reserve(flow->placeholders, bytes, flow->error) : NULL;
    return start ? add_buffer(flow, start, bytes, NFI_BUFFER_TEMPORARY) : NULL;
}

nfi_view nfi_flow_new_view(nfi_flow *flow, nf_dtype dtype, const int64_t *dims, int ndim) {
    nfi_view view = nfi_view_dense(NULL, dtype, dims, ndim);
    const nfi_buffer *buffer = nfi_flow_new_buffer(flow, (size_t)nfi_view_numel(&view) * nf_dtype_size(dtype));
    view.data = buffer ? buffer->start : NULL;
    return view;
}

static nfi_buffer *buffer_at(const nfi_flow *flow, const void *address) {
    size_t low = 0;
    for (size_t left = flow->buffer_count; left > 1; left -= left / 2)
        low += flow->starts[low + left / 2] <= (uintptr_t)address ? left / 2 : 0;
    return flow->buffers[low];
}

nfi_buffer *nfi_buffer_of(const nfi_flow *flow, const nfi_view *view) {
    return view && nfi_view_numel(view) > 0 ? buffer_at(flow, view->data) : NULL;
}

/* ---- Nodes ---- */

static void link_access(nfi_access *access) {
    nfi_buffer *buffer = access->buffer;
    if (access->operand.reads) {
        LIST_INSERT_HEAD(&buffer->readers, access, as_reader);
        buffer->reader_count++;
    }
    if (access->operand.writes) {
        LIST_INSERT_HEAD(&buffer->writers, access, as_writer);
        buffer->writer_count++;
    }
}

static void unlink_access(nfi_access *access) {
    if (access->operand.reads) {
        LIST_REMOVE(access, as_reader);
        access->buffer->reader_count--;
    }
    if (access->operand.writes) {
        LIST_REMOVE(access, as_writer);
        access->buffer->writer_count--;
    }
}

void nfi_access_redirect(nfi_access *access, nfi_buffer *buffer, char *origin) {
    unlink_access(access);
    *access->operand.address = origin + ((char *)*access->operand.address - access->buffer->start);
    access->buffer = buffer;
    link_access(access);
}

static void count_operand(const nfi_call_operand *operand, void *count) {
    (void)operand;
    ++*(size_t *)count;
}

typedef struct {
    const nfi_flow *flow;
    nfi_flow_node *node;
} new_node;

static void add_access(const nfi_call_operand *operand, void *user) {
    const new_node *new = user;
    if (operand->view ? nfi_view_numel(operand->view) == 0 : !*operand->address) {
        if (nfi_is_placeholder_address(*operand->address))
            *operand->address = NULL;
        return;
    }
    nfi_buffer *buffer = buffer_at(new->flow, *operand->address);
    if (buffer->kind == NFI_BUFFER_LASTING && (uintptr_t)*operand->address - (uintptr_t)buffer->start >= buffer->bytes)
        new->node->is_barrier = true; /* memory of no storage that the capture knows */
    nfi_access *access = &new->node->accesses[new->node->access_count++];
    *access = (nfi_access){.node = new->node, .buffer = buffer, .operand = *operand};
    link_access(access);
}

static nfi_flow_node *node_of(nfi_flow *flow, nfi_call *kept) {
    size_t operands = 0;
    nfi_call_visit(kept, count_operand, &operands);
    nfi_flow_node *node = nfi_flow_calloc(flow, 1, sizeof *node + operands * sizeof(nfi_access));
    if (!node) {
        nfi_call_free(kept);
        return NULL;
    }
    node->call = kept;
    node->is_barrier = kept->op != NFI_OP_FUSED && nfi_ops[kept->op].effects & NFI_FOLLOWS_POINTERS;
    nfi_call_visit(kept, add_access, &(new_node){flow, node});
    flow->node_count++;
    flow->calls_of[kept->op]++;
    flow->is_renumbered = false;
    return node;
}

void nfi_flow_append(nfi_flow *flow, nfi_call *kept) {
    const nfi_flow_node *last = TAILQ_LAST(&flow->nodes, nfi_flow_nodes);
    nfi_flow_node *node = node_of(flow, kept);
    if (!node)
        return;
    node->index = flow->node_count - 1;
    node->position = (int64_t)flow->node_count * POSITION_GAP;
    node->epoch = last ? last->epoch + last->is_barrier : 0;
    TAILQ_INSERT_TAIL(&flow->nodes, node, link);
}

void nfi_flow_move(nfi_flow *flow, nfi_flow_node *node, nfi_flow_node *next) {
    TAILQ_REMOVE(&flow->nodes, node, link);
    TAILQ_INSERT_BEFORE(next, node, link);
    flow->is_renumbered = false;
}

void nfi_flow_renumber(nfi_flow *flow) {
    if (flow->is_renumbered)
        return;
    flow->is_renumbered = true;
    size_t index = 0;
    for (nfi_flow_node *node = TAILQ_FIRST(&flow->nodes); node; node = TAILQ_NEXT(node, link)) {
        node->index = index++;
        node->position = (int64_t)index * POSITION_GAP;
    }
}

nfi_flow_node *nfi_flow_insert(nfi_flow *flow, nfi_flow_node *next, const nfi_call *call) {
    if (!nfi_flow_ok(flow))
        return NULL;
    nfi_call *kept = nfi_call_keep(call, nfi_call_phase(next->call));
    nfi_flow_node *node = kept ? node_of(flow, kept) : out_of_memory(flow);
    if (!node)
        return NULL;
    if (!call->queue) {
        kept->queue = next->call->queue;
        kept->error = next->call->error;
        kept->tf32 = next->call->tf32;
        kept->deterministic = next->call->deterministic;
    }
    const nfi_flow_node *before = TAILQ_PREV(next, nfi_flow_nodes, link);
    const int64_t low = before ? before->position : 0;
    node->position = low + nfi_min((next->position - low) / 2, POSITION_STEP);
    node->index = next->index;
    node->epoch = next->epoch;
    TAILQ_INSERT_BEFORE(next, node, link);
    if (node->position == low)
        nfi_flow_renumber(flow);
    return node;
}

void nfi_flow_remove(nfi_flow *flow, nfi_flow_node *node) {
    for (size_t i = 0; i < node->access_count; i++)
        unlink_access(&node->accesses[i]);
    if (flow->cursor == node)
        flow->cursor = TAILQ_NEXT(node, link);
    TAILQ_REMOVE(&flow->nodes, node, link);
    flow->node_count--;
    flow->calls_of[node->call->op]--;
    flow->is_renumbered = false;
    nfi_call_free(node->call);
    free(node);
}

nfi_flow_node *nfi_flow_replace(nfi_flow *flow, nfi_flow_node *old, const nfi_call *call) {
    nfi_flow_node *node = nfi_flow_insert(flow, old, call);
    if (node) {
        node->position = old->position;
        nfi_flow_remove(flow, old);
    }
    return node;
}

void nfi_flow_free(nfi_flow *flow) {
    for (nfi_flow_node *node = TAILQ_FIRST(&flow->nodes), *next; node; node = next) {
        next = TAILQ_NEXT(node, link);
        nfi_call_free(node->call);
        free(node);
    }
    for (size_t i = 0; i < flow->buffer_count; i++)
        free(flow->buffers[i]);
    free(flow->buffers);
    free(flow->starts);
}

/* ---- Questions ---- */

bool nfi_node_is_pure(const nfi_flow_node *node) {
    const nfi_op op = node->call->op;
    return !node->is_barrier && (op == NFI_OP_FUSED || !nfi_ops[op].effects) && node->call->guard == NFI_GUARD_NONE;
}

bool nfi_node_touches(const nfi_flow_node *node, const nfi_buffer *buffer) {
    for (size_t i = 0; i < node->access_count; i++)
        if (node->accesses[i].buffer == buffer)
            return true;
    return false;
}

nfi_flow_node *nfi_producer_of(const nfi_flow *flow, const nfi_view *view) {
    const nfi_buffer *buffer = nfi_buffer_of(flow, view);
    const bool single = buffer && buffer->kind != NFI_BUFFER_LASTING && buffer->writer_count == 1;
    return single ? LIST_FIRST(&buffer->writers)->node : NULL;
}

nfi_flow_node *nfi_sole_reader_of(const nfi_flow *flow, const nfi_view *view) {
    const nfi_buffer *buffer = nfi_buffer_of(flow, view);
    const bool single = buffer && buffer->kind == NFI_BUFFER_TEMPORARY && buffer->reader_count == 1;
    return single ? LIST_FIRST(&buffer->readers)->node : NULL;
}

static bool is_between(const nfi_access *access, const nfi_flow_node *first, const nfi_flow_node *last) {
    return first->position < access->node->position && access->node->position < last->position;
}

bool nfi_is_unchanged(const nfi_buffer *buffer, const nfi_flow_node *first, const nfi_flow_node *last) {
    if (!buffer)
        return true;
    if (buffer->writer_count > LONGEST_SEARCH || (buffer->kind == NFI_BUFFER_LASTING && first->epoch != last->epoch))
        return false;
    for (const nfi_access *writer = LIST_FIRST(&buffer->writers); writer; writer = LIST_NEXT(writer, as_writer))
        if (is_between(writer, first, last))
            return false;
    return true;
}

bool nfi_is_untouched(const nfi_buffer *buffer, const nfi_flow_node *first, const nfi_flow_node *last) {
    if (!buffer)
        return true;
    if (buffer->reader_count > LONGEST_SEARCH || !nfi_is_unchanged(buffer, first, last))
        return false;
    for (const nfi_access *reader = LIST_FIRST(&buffer->readers); reader; reader = LIST_NEXT(reader, as_reader))
        if (is_between(reader, first, last))
            return false;
    return true;
}

bool nfi_views_equal(const nfi_view *a, const nfi_view *b) {
    return a && b ? a->data == b->data && nfi_views_alike(a, b) : a == b;
}

/* Each axis must have the stride that the axes inside it make up. */
bool nfi_view_is_gapless(const nfi_view *view) {
    const int64_t count = nfi_view_numel(view);
    for (int64_t covered = 1; covered < count;) {
        int axis = 0;
        while (axis < view->ndim && (view->dims[axis] == 1 || view->strides[axis] != covered))
            axis++;
        if (axis == view->ndim)
            return false;
        covered *= view->dims[axis];
    }
    return true;
}

bool nfi_view_fills(const nfi_view *view, const nfi_buffer *buffer) {
    return view->data == buffer->start && (size_t)nfi_view_numel(view) * nf_dtype_size(view->dtype) == buffer->bytes &&
           nfi_view_is_gapless(view);
}
