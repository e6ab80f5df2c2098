/* neuralforge chat: a conversation, with a message on each line of stdin and the replies on stdout. */
#include "cli/llm/commands.h"
#include "cli/llm/talk.h"
#include "llm/base/files.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The contents are the conversation's own. */
typedef struct {
    nfi_cli_talk *talk;
    nf_chat_message *messages;
    size_t count;
} conversation;

static volatile sig_atomic_t interrupted;

static void note_interrupt(int signal_number) {
    (void)signal_number;
    interrupted = 1;
}

static bool add_message(conversation *v, const char *role, const char *content) {
    nf_chat_message *larger = realloc(v->messages, (v->count + 1) * sizeof *larger);
    if (larger)
        v->messages = larger;
    char *copy = larger ? strdup(content) : NULL;
    if (!copy)
        return nfi_llm_out_of_memory(&v->talk->error);
    v->messages[v->count++] = (nf_chat_message){role, copy};
    return true;
}

static void keep_messages(conversation *v, size_t count) {
    while (v->count > count)
        free((char *)v->messages[--v->count].content);
}

/* A message's content cannot hold a zero byte, so the kept text has none. */
static int print_and_keep(int32_t id, const char *text, size_t size, void *kept) {
    (void)id;
    nfi_cli_print_text(text, size);
    for (size_t i = 0; i < size; i++)
        if (text[i])
            fputc(text[i], kept);
    return interrupted || ferror(stdout);
}

/* Ctrl-C stops the reply, and what was said of it stays in the conversation. */
static nf_llm_stop stream_reply(nfi_cli_talk *t, const nf_chat_prompt *prompt, FILE *kept) {
    size_t count;
    const int32_t *ids = nf_chat_prompt_ids(prompt, &count);
    struct sigaction before;
    interrupted = 0;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND},
              &before);
    nf_llm_stop stop;
    nf_llm_generate(t->generator, ids, count, &t->opts, print_and_keep, kept, &stop, &t->error);
    sigaction(SIGINT, &before, NULL);
    if (stop)
        nfi_cli_print_text("\n", 1);
    if (stop == NF_LLM_STOP_POSITIONS)
        nfi_cli_fail(0, "the conversation has filled the model's positions: /clear starts a new one");
    return stop;
}

static bool reply(conversation *v) {
    nfi_cli_talk *t = v->talk;
    nf_chat_prompt *prompt = nf_chat_render(t->chat, v->messages, v->count, NULL, &t->error);
    if (!prompt)
        return false;
    char *text = NULL;
    size_t size;
    FILE *kept = open_memstream(&text, &size);
    bool ok = kept ? stream_reply(t, prompt, kept) != 0 : nfi_llm_out_of_memory(&t->error);
    if (kept && fclose(kept) != 0 && ok)
        ok = nfi_llm_out_of_memory(&t->error);
    ok = ok && add_message(v, "assistant", text);
    free(text);
    nf_chat_prompt_free(prompt);
    return ok;
}

/* A message that fails is left out of the conversation. */
static bool take_line(conversation *v, const char *line) {
    const size_t before = v->count;
    if (strcmp(line, "/clear") == 0) {
        keep_messages(v, v->talk->system ? 1 : 0);
        return true;
    }
    if (!line[strspn(line, " \t")] || (add_message(v, "user", line) && reply(v)))
        return true;
    keep_messages(v, before);
    return false;
}

/* Takes what getline read, whose lines may end in CR too, and may follow a byte order mark. */
static bool take_lines(conversation *v, char *text, size_t size) {
    if (strlen(text) != size)
        return nfi_llm_fail(&v->talk->error, NF_ERR_FORMAT, "a line has a zero byte: the input must be UTF-8 text");
    char *rest = text + nfi_llm_mark_length(text, size);
    bool ok = true;
    while (ok && rest)
        ok = take_line(v, strsep(&rest, "\r\n"));
    return ok;
}

/* A person can go on after an error, but a script would then take the wrong replies for its messages. */
static bool converse(conversation *v) {
    const bool is_typed = isatty(STDIN_FILENO);
    if (is_typed)
        fputs("/clear starts a new conversation, Ctrl-C stops a reply, and Ctrl-D leaves.\n", stderr);
    char *line = NULL;
    size_t room = 0;
    bool ok = true;
    while (ok && !ferror(stdout)) {
        if (is_typed)
            fputs("> ", stderr);
        const ssize_t size = getline(&line, &room, stdin);
        if (size < 0) {
            ok = feof(stdin) || nfi_llm_fail(&v->talk->error, NF_ERR_IO, "cannot read stdin: %s", strerror(errno));
            break;
        }
        ok = take_lines(v, line, (size_t)size);
        if (!ok && is_typed) {
            nfi_cli_fail_escaped(v->talk->error.message);
            ok = true;
        }
    }
    if (is_typed)
        fputc('\n', stderr);
    free(line);
    return ok;
}

int nfi_cli_chat(int argc, char **argv) {
    nfi_cli_talk talk;
    conversation v = {.talk = &talk};
    const cli_option options[] = {{"--system", "a system message", NULL, .word = &talk.system, .may_be_empty = true}};
    nfi_cli_talk_parse(&talk, argc, argv, "Answers each line of stdin, in one conversation.", options,
                       NFI_COUNT(options));
    const bool ok = nfi_cli_talk_load_text(&talk, true) && nfi_cli_talk_load_model(&talk) &&
                    (!talk.system || add_message(&v, "system", talk.system)) && converse(&v);
    keep_messages(&v, 0);
    free(v.messages);
    return nfi_cli_talk_finish(&talk, ok);
}
