/* Continuous batching. Each step gives every running request one greedy token. Between steps, requests that are done
 * leave, and waiting ones take their slots in order of arrival, each with its own adapter. A step in which none joins
 * is one launch of a graph; otherwise the prompts go through the model together with the others' tokens. */
#ifndef EXAMPLES_SERVE_LORA_SERVER_H
#define EXAMPLES_SERVE_LORA_SERVER_H

#include "deployment.h"
#include "traffic.h"

/* The rows of a step: one for each slot, and then the prompts. */
typedef struct {
    int32_t *sequences, *ids, *adapters;
    int32_t *last_rows; /* for each slot, the row that predicts its next token */
    int count;
} step_rows;

typedef struct {
    nf_ctx *c;
    const deployment *d;
    double (*clock)(void); /* in seconds */

    traffic *traffic;
    int next; /* no request before this one is waiting */
    double began;

    request **slots; /* slot i holds sequence i of the cache; NULL where it is free */
    int running;
    step_rows rows;
    int32_t *next_ids; /* of each slot */
    nf_graph *graph;
    nf_tensor *graph_ids, *graph_adapters, *graph_next_ids;

    double fastest_step, usual_step; /* in seconds; 0 until one is timed, and after a lull */
    int64_t steps;
} server;

/* Each of these leaves an error on the context, or complains, and returns false. */

/* Captures the step, and runs one of each size, so that no request waits for a compiler. Tensors are made in the
 * innermost scope. Close the server whether or not this succeeds. */
bool server_open(server *s, nf_ctx *c, const deployment *d, double (*clock)(void));
void server_close(server *s);

/* Starts the clock for a queue. The one before it must be done. */
void server_start(server *s, traffic *t);
bool server_is_done(const server *s);

/* A request that the library refuses fails alone, with a complaint, and is no failure of the step. */
bool server_step(server *s);

/* Steps until the queue is done. */
bool server_finish(server *s);

#endif
