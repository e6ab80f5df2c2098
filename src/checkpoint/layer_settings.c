#include "checkpoint/layer_settings.h"

#include "base/array.h"
#include "nn/module.h"

#include <stdlib.h>
#include <string.h>

#define PREFIX "neuralforge.layer."

static char *description_of(const nf_module *m) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    fputs(m->kind->name, out);
    m->kind->describe(m, out);
    const bool is_whole = !ferror(out);
    if (fclose(out) == 0 && is_whole)
        return text;
    free(text);
    return NULL;
}

static void add_layer(nf_ctx *c, nfi_layer_settings *list, const nf_module *m, const char *path) {
    char **texts = nfi_array_reserve(list->texts, &list->capacity, list->count + 2, sizeof *texts);
    list->texts = texts ? texts : list->texts;
    char *key = NULL, *value = texts ? description_of(m) : NULL;
    if (value && asprintf(&key, PREFIX "%s", path) >= 0) {
        texts[list->count++] = key;
        texts[list->count++] = value;
    } else {
        free(value);
        (void)nfi_out_of_memory(c, "a list of layers");
    }
}

static void add_tree(nf_ctx *c, nfi_layer_settings *list, const nf_module *m, const char *path) {
    if (m->kind->describe)
        add_layer(c, list, m, path);
    for (size_t i = 0; i < m->count && nfi_healthy(c); i++) {
        char *below = m->members[i].child ? nfi_join_path(c, path, m->members[i].name) : NULL;
        if (below)
            add_tree(c, list, m->members[i].child, below);
        free(below);
    }
}

void nfi_layer_settings_list(nf_ctx *c, nfi_layer_settings *list, const nf_module *module) {
    if (nfi_healthy(c))
        add_tree(c, list, module, "");
}

void nfi_layer_settings_free(nfi_layer_settings *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->texts[i]);
    free(list->texts);
}

/* An imported model's description lists its layers, with semicolons between. This is where the first that differs
 * starts, or the one before it if a list ends there. */
static size_t first_difference(const char *a, const char *b) {
    size_t start = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        if (i > 0 && a[i - 1] == ';')
            start = i + 1;
    return start;
}

/* How much of a description to quote. */
static int two_layers(const char *text) {
    size_t length = strcspn(text, ";");
    length += text[length] ? 1 + strcspn(text + length + 1, ";") : 0;
    return length < 200 ? (int)length : 200;
}

void nfi_layer_settings_check(nf_ctx *c, const char *op, const nfi_layer_settings *list, const nf_archive *archive) {
    for (size_t i = 0; i < list->count && nfi_healthy(c); i += 2) {
        const char *saved = nf_archive_metadata(archive, list->texts[i]), *own = list->texts[i + 1];
        if (!saved || strcmp(saved, own) == 0)
            continue;
        const size_t start = first_difference(saved, own);
        nfi_fail(&c->error, NF_ERR_ARGUMENT,
                 "%s: the %s \"%.200s\" %s \"%.*s\" in %s, but \"%.*s\" here; build it alike, or take only the "
                 "weights with nf_module_load",
                 op, start ? "imported model" : "layer", list->texts[i] + strlen(PREFIX), start ? "has" : "is",
                 two_layers(saved + start), saved + start, nfi_archive_path(archive), two_layers(own + start),
                 own + start);
    }
}
