/* A queue of requests: making one up, and summing up what became of it. Times are seconds from the server's start. */
#ifndef EXAMPLES_SERVE_LORA_TRAFFIC_H
#define EXAMPLES_SERVE_LORA_TRAFFIC_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { REQUEST_WAITING, REQUEST_RUNNING, REQUEST_SERVED, REQUEST_TOO_LATE, REQUEST_FAILED } request_state;

typedef struct {
    int32_t adapter;
    int prompt_length, wanted; /* tokens given, and to generate; each is at least 1 */
    double arrival, deadline;
    int32_t *tokens; /* the prompt, and room for the rest */

    /* The server fills in these. */
    request_state state;
    int generated;
    bool prefetched;
    double first_token, last_token;
} request;

/* In order of arrival. */
typedef struct {
    request *requests;
    int count;
} traffic;

/* Lengths are uniform from half their mean to one and a half times it. */
typedef struct {
    int64_t requests, adapters, vocabulary, mean_prompt, mean_wanted, seed;
    double zipf;     /* adapter i is asked for in proportion to 1 / (i + 1)^zipf, so 0 is uniform */
    double rate;     /* requests a second, arriving at random; with 0 all are there at the start */
    double patience; /* from arrival to deadline; 0 for none */
} traffic_plan;

/* The most tokens that one request comes to. */
int64_t traffic_max_length(const traffic_plan *plan);

/* Complains on failure. Free it either way. */
bool traffic_make(traffic *t, const traffic_plan *plan);
void traffic_free(traffic *t);

typedef struct {
    double median, p99;
} latency;

typedef struct {
    int served, too_late, failed;
    int64_t prompt_tokens, new_tokens; /* these and the rest are of the requests that were served */
    double seconds;                    /* until the last token */
    latency first_token, last_token;   /* from arrival */
} traffic_summary;

/* Complains on failure. */
bool traffic_summarise(const traffic *t, traffic_summary *summary);

#endif
