/* The dataflow graph on which the passes work: the calls in an order in which they may run, and for each buffer the
 * calls that read it and that write it. A view names its buffer by its address, which for a temporary is a placeholder.
 * Most temporaries have one writer, and so are values in the sense of SSA. */
#ifndef NFI_COMPILER_FLOW_H
#define NFI_COMPILER_FLOW_H

#include "compiler/compile.h"

#include <sys/queue.h>

/* An operand keeps this alignment when it moves, as kernels choose their vectors by it, and one op demands it. */
enum { NFI_VECTOR_BYTES = 16 };

/* The most that a graph keeps from launch to launch, so as not to compute it again. */
enum { NFI_MOST_HOISTED_BYTES = 128 << 20 };

/* The most calls by which one may lag. */
enum { NFI_LONGEST_LAG = 48 };

typedef struct nfi_flow_node nfi_flow_node;

typedef enum {
    NFI_BUFFER_LASTING,   /* made outside the capture; storages that overlap are one buffer */
    NFI_BUFFER_OUTPUT,    /* made during the capture, and still held */
    NFI_BUFFER_TEMPORARY, /* nothing but the graph's calls can see it */
} nfi_buffer_kind;

typedef struct {
    char *start;
    size_t bytes;
    nfi_buffer_kind kind;
    size_t number;                            /* its place in the flow's list */
    nfi_storage *storage;                     /* of an output, or of a buffer that lasts */
    bool is_unwritten;                        /* it lasts, no launch writes it, and its version counts all writes */
    bool lends;                               /* it lasts, but holds nothing until a launch first touches it */
    bool is_constant;                         /* a weight that no launch writes, or a result of the prologue */
    LIST_HEAD(, nfi_access) readers, writers; /* in no order */
    size_t reader_count, writer_count;
} nfi_buffer;

/* An operand that has elements. */
typedef struct nfi_access {
    nfi_flow_node *node;
    nfi_buffer *buffer;
    nfi_call_operand operand;
    LIST_ENTRY(nfi_access) as_reader, as_writer;
} nfi_access;

/* A barrier reaches memory that it does not name: the optimizer's step, a user's kernel, a collective. It may read and
 * write any lasting buffer, so nothing moves across one. */
struct nfi_flow_node {
    nfi_call *call;
    TAILQ_ENTRY(nfi_flow_node) link;
    int64_t position; /* rises along the list, with gaps */
    size_t index;     /* its place in the list at the start of the pass; a new node has that of its neighbour */
    size_t epoch;     /* the number of barriers before it */
    bool is_barrier, is_hoisted, is_aside;
    size_t access_count;
    nfi_access accesses[];
};

typedef struct {
    nfi_queue *queue;
    nfi_error *error;
    nfi_placeholders *placeholders;
    TAILQ_HEAD(nfi_flow_nodes, nfi_flow_node) nodes;
    size_t node_count;
    nfi_flow_node *cursor; /* for a walk: it moves on if its node is removed */
    nfi_buffer **buffers;  /* by rising address */
    uintptr_t *starts;     /* of the buffers, side by side for a quick search */
    size_t buffer_count, buffer_capacity, start_capacity;
    size_t calls_of[NFI_OP_COUNT];
    bool is_renumbered;   /* no node has come, gone or moved since */
    size_t packed_bytes;  /* of the copies of weights that count on being hoisted */
    bool keeps_roundings; /* fused arithmetic rounds wherever its ops would have */
} nfi_flow;

/* What changes the flow leaves a failure in its error, and does nothing after one. */
static inline bool nfi_flow_ok(const nfi_flow *flow) {
    return flow->error->status == NF_OK;
}

/* Zeroed memory, or NULL with the failure in the flow. */
void *nfi_flow_calloc(nfi_flow *flow, size_t count, size_t size);

/* Starts a flow whose queue, error and placeholders are set, with the buffers of a capture. */
void nfi_flow_start(nfi_flow *flow, const nfi_lasting *lasting, size_t count);

/* Frees the nodes with their calls, and the buffers. */
void nfi_flow_free(nfi_flow *flow);

/* Takes a kept call, whether or not this succeeds. */
void nfi_flow_append(nfi_flow *flow, nfi_call *kept);

/* Puts a copy of the call before `next`. A call that has no queue takes that node's, and its modes. */
nfi_flow_node *nfi_flow_insert(nfi_flow *flow, nfi_flow_node *next, const nfi_call *call);

/* The same, and then removes `old`. */
nfi_flow_node *nfi_flow_replace(nfi_flow *flow, nfi_flow_node *old, const nfi_call *call);

void nfi_flow_remove(nfi_flow *flow, nfi_flow_node *node);

/* Puts a node before another. Positions and epochs are not kept up, so only the last passes may do this. */
void nfi_flow_move(nfi_flow *flow, nfi_flow_node *node, nfi_flow_node *next);

/* Gives each node its index and its position afresh. */
void nfi_flow_renumber(nfi_flow *flow);

/* A new temporary. NULL after a failure. */
nfi_buffer *nfi_flow_new_buffer(nfi_flow *flow, size_t bytes);

/* A row-major view of a new temporary. */
nfi_view nfi_flow_new_view(nfi_flow *flow, nf_dtype dtype, const int64_t *dims, int ndim);

/* Points an operand to another buffer, in which `origin` stands for the start of its present one. */
void nfi_access_redirect(nfi_access *access, nfi_buffer *buffer, char *origin);

/* NULL if the view is absent or has no elements. */
nfi_buffer *nfi_buffer_of(const nfi_flow *flow, const nfi_view *view);

/* ---- Questions. Each takes a bounded time, and gives the cautious answer where it would take longer. ---- */

/* Whether it does nothing but write its outputs from its inputs. */
bool nfi_node_is_pure(const nfi_flow_node *node);

bool nfi_node_touches(const nfi_flow_node *node, const nfi_buffer *buffer);

/* The one node that ever writes the view's buffer, if that was made during the capture. */
nfi_flow_node *nfi_producer_of(const nfi_flow *flow, const nfi_view *view);

/* The node with the one operand that reads the view's buffer, if that is a temporary. */
nfi_flow_node *nfi_sole_reader_of(const nfi_flow *flow, const nfi_view *view);

/* Whether no node after `first` and before `last` writes the buffer, or for the second, touches it. Both take NULL. */
bool nfi_is_unchanged(const nfi_buffer *buffer, const nfi_flow_node *first, const nfi_flow_node *last);
bool nfi_is_untouched(const nfi_buffer *buffer, const nfi_flow_node *first, const nfi_flow_node *last);

/* Whether its elements lie side by side, in any order. */
bool nfi_view_is_gapless(const nfi_view *view);

/* Whether the view is every byte of the buffer, once. */
bool nfi_view_fills(const nfi_view *view, const nfi_buffer *buffer);

/* Whether the two have one address, dtype, shape and strides. Takes NULL. */
bool nfi_views_equal(const nfi_view *a, const nfi_view *b);

#endif
