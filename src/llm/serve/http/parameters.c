#include "llm/serve/http/parameters.h"
#include "llm/base/files.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_NESTING = 64, COMPLETION_TOKENS = 16 /* OpenAI's default */ };
enum { TEXT = 1, CHAT = 2, BOTH = TEXT | CHAT };

/* `only` is the JSON of the one value that is taken: that which asks for nothing. */
static const struct {
    const char *name;
    int endpoints;
    const char *only;
} known[] = {
    {"model", BOTH, NULL},
    {"prompt", TEXT, NULL},
    {"messages", CHAT, NULL},
    {"chat_template_kwargs", CHAT, NULL},
    {"max_tokens", BOTH, NULL},
    {"max_completion_tokens", CHAT, NULL},
    {"temperature", BOTH, NULL},
    {"top_p", BOTH, NULL},
    {"top_k", BOTH, NULL},
    {"min_p", BOTH, NULL},
    {"repetition_penalty", BOTH, NULL},
    {"seed", BOTH, NULL},
    {"stop", BOTH, NULL},
    {"stream", BOTH, NULL},
    {"stream_options", BOTH, NULL},
    {"ignore_eos", BOTH, NULL},
    {"deadline", BOTH, NULL},
    {"user", BOTH, NULL}, /* a label for the caller's own records, which asks for nothing */
    {"n", BOTH, "1"},
    {"presence_penalty", BOTH, "0"},
    {"frequency_penalty", BOTH, "0"},
    {"logit_bias", BOTH, "{}"},
    {"logprobs", BOTH, "false"},
    {"best_of", TEXT, "1"},
    {"echo", TEXT, "false"},
    {"suffix", TEXT, "\"\""},
    {"top_logprobs", CHAT, "0"},
    {"response_format", CHAT, "{\"type\": \"text\"}"},
    {"store", CHAT, "false"},
    {"metadata", CHAT, "{}"},
    {"modalities", CHAT, "[\"text\"]"},
    {"parallel_tool_calls", CHAT, NULL}, /* which asks for nothing while there are no tools */
    {"tools", CHAT, "[]"},
    {"tool_choice", CHAT, "\"none\""},
};

/* ---- The body ---- */

json_t *nfi_parse_body(const char *body, size_t size, nfi_refusal *why) {
    const size_t mark = nfi_llm_mark_length(body, size);
    nfi_llm_json_flaw flaw;
    json_t *value = nfi_llm_json_parse(body + mark, size - mark, NFI_LLM_JSON_NUL, MAX_NESTING, &flaw);
    if (!value && !flaw.text)
        (void)nfi_refuse_for_memory(why);
    else if (flaw.too_deep)
        nfi_set_refusal(why, 400, "invalid_json", NULL, "the body is nested more than %d deep", MAX_NESTING);
    else if (!value)
        nfi_set_refusal(why, 400, "invalid_json", NULL, "the body is not JSON: line %d, column %d: %s", flaw.line,
                        flaw.column, flaw.text);
    else if (!json_is_object(value))
        nfi_set_refusal(why, 400, "invalid_json", NULL, "the body must be a JSON object");
    else
        return value;
    json_decref(value);
    return NULL;
}

static bool check_member(const char *name, const json_t *value, int endpoint, nfi_refusal *why) {
    for (int i = 0; i < NFI_LLM_COUNT(known); i++)
        if (known[i].endpoints & endpoint && strcmp(known[i].name, name) == 0)
            return !known[i].only || nfi_llm_json_is(value, known[i].only) ||
                   nfi_refuse_request(why, 400, "unsupported_parameter", name, "\"%s\" is supported only as %s", name,
                                      known[i].only);
    return nfi_refuse_request(why, 400, "unsupported_parameter", name, "\"%s\" is not supported", name);
}

static bool check_members(const json_t *body, int endpoint, nfi_refusal *why) {
    json_t *object = (json_t *)body;
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member))
        if (!json_is_null(json_object_iter_value(member)) &&
            !check_member(json_object_iter_key(member), json_object_iter_value(member), endpoint, why))
            return false;
    return true;
}

/* ---- Values. One that is absent or null is left as it was. ---- */

static bool read_flag(const json_t *body, const char *name, bool *flag, nfi_refusal *why) {
    const json_t *value = nfi_llm_member(body, name);
    if (value && !json_is_boolean(value))
        return nfi_refuse_value(why, name, "\"%s\" must be true or false", name);
    *flag = value ? json_is_true(value) : *flag;
    return true;
}

static bool read_integer(const json_t *body, const char *name, int64_t low, int64_t *integer, nfi_refusal *why) {
    const json_t *value = nfi_llm_member(body, name);
    if (value && !json_is_integer(value))
        return nfi_refuse_value(why, name, "\"%s\" must be a whole number", name);
    if (value && json_integer_value(value) < low)
        return nfi_refuse_value(why, name, "\"%s\" must be at least %" PRId64, name, low);
    *integer = value ? json_integer_value(value) : *integer;
    return true;
}

typedef enum { FROM_ZERO, ABOVE_ZERO } lower_bound;

static bool read_number(const json_t *body, const char *name, lower_bound bound, int high, double *number,
                        nfi_refusal *why) {
    const json_t *value = nfi_llm_member(body, name);
    const double given = json_number_value(value);
    if (value && (!json_is_number(value) || given < 0 || (given == 0 && bound == ABOVE_ZERO) || given > high))
        return nfi_refuse_value(why, name, "\"%s\" must be a number %s %d", name,
                                bound == ABOVE_ZERO ? "above 0 and up to" : "from 0 to", high);
    *number = value ? given : *number;
    return true;
}

/* ---- Parameters ---- */

/* A model that does not sample by itself is greedy, until a request says how to sample. */
static nfi_sampling default_sampling(const nfi_llm_generation_config *g, const json_t *body) {
    const bool samples =
        g->do_sample || nfi_llm_member(body, "top_p") || nfi_llm_member(body, "top_k") || nfi_llm_member(body, "min_p");
    return (nfi_sampling){samples ? g->temperature : 0, g->top_p, g->min_p, g->repetition_penalty, g->top_k, false, 0};
}

static bool read_sampling(const nfi_service *service, const json_t *body, nfi_sampling *s, nfi_refusal *why) {
    *s = default_sampling(&service->model->generation, body);
    int64_t seed = 0;
    if (!read_number(body, "temperature", FROM_ZERO, 2, &s->temperature, why) ||
        !read_number(body, "top_p", FROM_ZERO, 1, &s->top_p, why) ||
        !read_number(body, "min_p", FROM_ZERO, 1, &s->min_p, why) ||
        !read_number(body, "repetition_penalty", ABOVE_ZERO, 100, &s->repetition_penalty, why) ||
        !read_integer(body, "top_k", -1, &s->top_k, why) || !read_integer(body, "seed", INT64_MIN, &seed, why))
        return false;
    if (s->repetition_penalty < 0.01)
        return nfi_refuse_value(why, "repetition_penalty", "\"repetition_penalty\" must be from 0.01 to 100");
    if (s->top_p == 0 || s->temperature < 1e-5) /* a lower one can overflow the logits */
        s->temperature = 0;
    s->top_k = s->top_k < 0 ? 0 : s->top_k;
    s->seeded = nfi_llm_member(body, "seed") != NULL;
    s->seed = (uint64_t)seed;
    return true;
}

static bool read_stops(const json_t *body, nfi_stops *stops, nfi_refusal *why) {
    const json_t *value = nfi_llm_member(body, "stop");
    const size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        const size_t size = json_string_length(stop);
        if (count > NFI_MAX_STOPS || size == 0 || size > NFI_MAX_STOP_BYTES)
            return nfi_refuse_value(why, "stop", "\"stop\" must be a string of 1 to %d bytes, or up to %d of them",
                                    NFI_MAX_STOP_BYTES, NFI_MAX_STOPS);
        memcpy(stops->texts[i], json_string_value(stop), size);
        stops->sizes[stops->count++] = size;
    }
    return true;
}

static bool read_streaming(const json_t *body, nfi_parameters *p, nfi_refusal *why) {
    const json_t *options = nfi_llm_member(body, "stream_options");
    if (!read_flag(body, "stream", &p->stream, why) || !read_flag(options, "include_usage", &p->stream_usage, why))
        return false;
    const size_t understood = json_object_get(options, "include_usage") != NULL;
    return !options || (p->stream && json_is_object(options) && json_object_size(options) == understood) ||
           nfi_refuse_value(why, "stream_options",
                            "\"stream_options\" needs \"stream\", and may have only \"include_usage\"");
}

static bool read_limits(const nfi_service *service, const json_t *body, nfi_job_spec *job, nfi_refusal *why) {
    double seconds = INFINITY;
    if (nfi_llm_member(body, "max_tokens") && nfi_llm_member(body, "max_completion_tokens"))
        return nfi_refuse_value(why, "max_tokens", "give \"max_tokens\" or \"max_completion_tokens\", and not both");
    if (!read_integer(body, "max_tokens", 1, &job->max_tokens, why) ||
        !read_integer(body, "max_completion_tokens", 1, &job->max_tokens, why) ||
        !read_flag(body, "ignore_eos", &job->ignore_end, why) ||
        !read_number(body, "deadline", ABOVE_ZERO, 1000000, &seconds, why))
        return false;
    job->deadline = job->arrival + fmin(seconds, service->settings->opts.deadline);
    job->due_tokens = job->max_tokens;
    return true;
}

bool nfi_find_model(const nfi_service *service, const char *name, nfi_adapter_files *files, nfi_refusal *why) {
    const nf_llm_server_opts *o = &service->settings->opts;
    *files = (nfi_adapter_files){.modified = service->started};
    return strcmp(name, o->name) == 0 || (o->adapters && nfi_find_adapter_files(o->adapters, name, files)) ||
           nfi_refuse_request(why, 404, "model_not_found", "model",
                              "there is no model \"%.100s\"; the base is \"%s\", and /v1/models lists the others", name,
                              o->name);
}

static bool read_model(const nfi_service *service, const json_t *body, nfi_adapter_files *files, nfi_refusal *why) {
    const json_t *model = json_object_get(body, "model");
    const char *name = json_string_value(model);
    if (!name || strlen(name) != json_string_length(model))
        return nfi_refuse_value(why, "model", "\"model\" must be the name of the base model, \"%s\", or of an adapter",
                                service->settings->opts.name);
    return nfi_find_model(service, name, files, why);
}

bool nfi_read_parameters(const nfi_service *service, const json_t *body, nfi_parameters *p, nfi_refusal *why) {
    return check_members(body, p->is_chat ? CHAT : TEXT, why) && read_model(service, body, &p->job.adapter, why) &&
           read_sampling(service, body, &p->job.sampling, why) && read_stops(body, &p->stops, why) &&
           read_streaming(body, p, why) && read_limits(service, body, &p->job, why);
}

bool nfi_fit_length(const nfi_service *service, nfi_parameters *p, int64_t prompt_length, nfi_refusal *why) {
    const nfi_llm_generation_config *g = &service->model->generation;
    const int64_t most = service->settings->opts.max_length, room = most - prompt_length;
    if (room < 1 || p->job.max_tokens > room)
        return nfi_refuse_request(why, 400, "context_length_exceeded", p->is_chat ? "messages" : "prompt",
                                  "the prompt has %" PRId64 " tokens and the reply needs %" PRId64
                                  ", but the two may have at most %" PRId64,
                                  prompt_length, p->job.max_tokens ? p->job.max_tokens : 1, most);
    if (p->job.max_tokens > 0)
        return true;
    const int64_t wanted = g->max_new_tokens > 0           ? g->max_new_tokens
                           : !p->is_chat                   ? COMPLETION_TOKENS
                           : g->max_length > prompt_length ? g->max_length - prompt_length
                                                           : room;
    p->job.max_tokens = wanted < room ? wanted : room;
    return true;
}
