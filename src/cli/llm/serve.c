/* neuralforge serve: a model and its adapters behind OpenAI's HTTP API. */
#include "cli/llm/commands.h"
#include "cli/llm/stopping.h"
#include "cli/options/options.h"
#include "llm/base/files.h"

#include <inttypes.h>
#include <neuralforge/llm.h>
#include <neuralforge/neuralforge.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { MIB = 1 << 20, MOST_KEY_BYTES = 4096 };

typedef struct {
    const char *folder, *device, *key_file;
    bool random_weights;
    nf_llm_model_opts model;
    nf_llm_server_opts server;
} options;

static options parse_options(int argc, char **argv) {
    options o = {.device = "auto", .model.size = sizeof o.model, .server = {.size = sizeof o.server}};
    nf_llm_server_opts *s = &o.server;
    int64_t port = 8000;
    bool preload = false, fp8 = false;
    const cli_option list[] = {
        {"--model", "a Hugging Face folder", "required", .word = &o.folder},
        {"--adapters", "a folder of PEFT folders, whose names requests use", NULL, .word = &s->adapters},
        {"--name", "that requests call the base model", "its folder's", .word = &s->name},
        {"--host", "the address to listen on; any but loopback needs a key", "127.0.0.1", .word = &s->host},
        {"--port", "to listen on; 0 for any that is free", "8000", .integer = &port, 0, UINT16_MAX},
        {"--api-key-file", "a file with the key that requests must bear", "$NF_API_KEY, or none", .word = &o.key_file},
        {"--device", "auto, cpu, cuda or cuda:N", "auto", .word = &o.device},
        {"--dtype", "of weights, adapters and cache", "bf16 on a GPU, else f32", .dtype = &o.model.dtype},
        {"--fp8", "round the inputs of fp8 weights to fp8 too, in steps of many tokens", NULL, .given = &fp8},
        {"--batch", "requests that run at once", "128 on a GPU, else 16", .integer = &s->batch, 1, 4096},
        {"--step-tokens", "the most tokens of prompts in one step", "4096 on a GPU, else 256",
         .integer = &s->step_tokens, 1, 1 << 16},
        {"--max-length", "tokens of a prompt and its reply together", "the model's, if the pool holds it",
         .integer = &s->max_length, 2, INT32_MAX},
        {"--pool-mib", "for the cache and the adapters in use", "85% of a GPU's free memory, else 2048",
         .integer = &s->pool_bytes, 1, 1 << 24},
        {"--max-rank", "of an adapter", "64", .integer = &s->max_rank, 1, 1024, .needs = "--adapters"},
        {"--adapter-mib", "of adapters to keep in host memory", "a quarter of it", .integer = &s->adapter_bytes, 1,
         1 << 24, .needs = "--adapters"},
        {"--preload", "read the adapters now, and not when each is first asked for", NULL, .given = &preload,
         .needs = "--adapters"},
        {"--deadline", "seconds from a request's arrival to its last token", "none", .positive = &s->deadline},
        {"--max-queue", "requests beyond a full batch", "256", .integer = &s->max_queue, 1, 1 << 20},
        {"--max-connections", "that are served at once", "512", .integer = &s->max_connections, 1, 1 << 16},
        {"--max-body", "bytes of one request", "1 MiB and 64 for each token of --max-length, up to 8 MiB",
         .integer = &s->max_body, 1, 1 << 30},
        {"--client-timeout", "seconds to send a request, or to read some of a reply", "30",
         .positive = &s->client_timeout},
        {"--drain-timeout", "seconds that requests may go on after SIGTERM", "60", .positive = &s->drain_timeout},
        {"--random-weights", "draw the weights, to measure speed without them", NULL, .given = &o.random_weights},
    };
    cli_parse(argc, argv, "Serves a model and its LoRA adapters over HTTP, with OpenAI's API.", list,
              NFI_LLM_COUNT(list));
    s->port = port == 0 ? NF_LLM_ANY_PORT : (int)port;
    s->pool_bytes *= MIB;
    s->adapter_bytes *= MIB;
    s->preload = preload;
    s->fp8 = fp8;
    o.model.flags = o.random_weights ? NF_LLM_RANDOM_WEIGHTS : 0;
    return o;
}

/* What the command holds while it serves. */
typedef struct {
    char *key, *path;
    nf_tokenizer *tokenizer;
    nf_chat_template *chat;
    nf_ctx *c;
    nf_llm_model *model;
    nf_llm_server *server;
} serving;

/* A key is never an argument, since other users can list those. */
static bool read_key(serving *s, options *o, nf_llm_error *error) {
    o->server.api_key = getenv("NF_API_KEY");
    if (!o->key_file)
        return true;
    size_t size;
    s->key = nfi_llm_read_input(o->key_file, MOST_KEY_BYTES, &size, error);
    if (!s->key)
        return false;
    static const char blanks[] = " \t\r\n";
    if (strlen(s->key) != size)
        return nfi_llm_fail(error, NF_ERR_FORMAT, "%s has a zero byte, which a key cannot", o->key_file);
    while (size > 0 && strchr(blanks, s->key[size - 1]))
        s->key[--size] = '\0';
    o->server.api_key = s->key + strspn(s->key, blanks);
    return true;
}

/* The last part of the folder's path as it was typed, unless that is only dots. */
static const char *name_of_folder(serving *s, const char *folder) {
    s->path = strdup(folder);
    for (size_t size = s->path ? strlen(s->path) : 0; size > 1 && s->path[size - 1] == '/';)
        s->path[--size] = '\0';
    const char *name = s->path ? basename(s->path) : "";
    if (name[strspn(name, ".")] != '\0')
        return name;
    free(s->path);
    s->path = realpath(folder, NULL);
    return s->path && s->path[1] ? basename(s->path) : "base";
}

static bool open_server(serving *s, options *o, nf_llm_error *error) {
    if (!read_key(s, o, error) || nf_llm_server_check_address(o->server.host, o->server.api_key, error) != NF_OK ||
        !(s->tokenizer = nf_tokenizer_load(o->folder, error)))
        return false;
    s->chat = nf_chat_template_load(o->folder, s->tokenizer, error);
    if (!s->chat) {
        fputs("Only /v1/completions will be served: ", stderr);
        nfi_cli_print_escaped(stderr, error->message);
        fputc('\n', stderr);
    }
    if (!o->server.name)
        o->server.name = name_of_folder(s, o->folder);
    s->c = nf_ctx_new(o->device);
    s->model = nf_llm_model_load(s->c, o->folder, &o->model, error);
    s->server = s->model ? nf_llm_server_new(s->model, s->tokenizer, s->chat, &o->server, error) : NULL;
    return s->server != NULL;
}

static _Atomic(nf_llm_server *) server_to_stop;

static void on_signal(int number) {
    (void)number;
    if (!nfi_cli_signal_is_echo())
        nf_llm_server_stop(server_to_stop);
}

static void stop_on_signals(nf_llm_server *server) {
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    server_to_stop = server;
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
}

/* Each connection takes a descriptor, and the usual soft limit is 1024. */
static void raise_file_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void announce(const serving *s, const options *o) {
    const char *host = o->server.host ? o->server.host : "127.0.0.1";
    const bool is_v6 = strchr(host, ':') != NULL;
    fputs("Serving \"", stdout);
    nfi_cli_print_escaped(stdout, o->server.name);
    printf("\" on %s in %s, up to %" PRId64 " tokens, at http://%s%s%s:%d/v1\n", nf_ctx_device(s->c),
           nf_dtype_name(nf_llm_model_dtype(s->model)), nf_llm_server_max_length(s->server), is_v6 ? "[" : "", host,
           is_v6 ? "]" : "", nf_llm_server_port(s->server));
    fflush(stdout);
}

int nfi_cli_serve(int argc, char **argv) {
    options o = parse_options(argc, argv);
    serving s = {0};
    nf_llm_error error;
    raise_file_limit();
    bool ok = open_server(&s, &o, &error);
    if (ok) {
        stop_on_signals(s.server);
        announce(&s, &o);
        ok = nf_llm_server_run(s.server, &error) == NF_OK;
        server_to_stop = NULL;
    }
    nf_llm_server_free(s.server);
    nf_llm_model_free(s.model);
    nf_ctx_free(s.c);
    nf_chat_template_free(s.chat);
    nf_tokenizer_free(s.tokenizer);
    free(s.key);
    free(s.path);
    return ok ? EXIT_SUCCESS : nfi_cli_fail_escaped(error.message);
}
