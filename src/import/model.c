/* Loading a model, and describing it. */
#include "import/model.h"

#include <stdlib.h>
#include <string.h>

enum { USUAL_GRAPHS = 8 };

static void release(nf_module *m) {
    nfi_model *model = (nfi_model *)m->settings;
    nfi_free_cached_graphs(model->graphs);
    for (int i = 0; model->homes && i < model->program.stored_count; i++)
        nfi_release(model->homes[i].constant);
    nfi_program_free(&model->program);
    pthread_mutex_destroy(&model->lock);
}

/* The list may be longer than an ordinary message. */
static void refuse_unsupported(nf_ctx *c, const char *path, const nfi_program *p) {
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out) {
        (void)nfi_out_of_memory(c, "a message");
        return;
    }
    fprintf(out, "%s needs what this library lacks", path);
    const char *separator = ": ";
    for (size_t i = 0; i < p->feature_count; i++)
        if (!p->features[i].is_supported) {
            fprintf(out, "%s%s", separator, p->features[i].name);
            separator = ", ";
        }
    const char *usual = "export the result of run_decompositions(), or write those parts of the model with other ops";
    fprintf(out, "; %s", p->remedy ? p->remedy : usual);
    const bool is_whole = !ferror(out);
    if (fclose(out) != 0 || !is_whole || !text) {
        free(text);
        (void)nfi_out_of_memory(c, "a message");
        return;
    }
    (void)nfi_refuse(c, NF_ERR_UNAVAILABLE, "%s", text);
    c->long_message = text;
}

nf_module *nfi_load_model(nf_ctx *c, nfi_package *package, const nf_pt2_opts *opts) {
    const nfi_model empty = {.max_graphs = nfi_or_default(opts->max_graphs, USUAL_GRAPHS)};
    nf_module *m = nfi_module_new(c, &nfi_model_kind, &empty, sizeof empty);
    if (!m)
        return NULL;
    pthread_mutex_init(&nfi_model_of(m)->lock, NULL);
    m->release = release;
    nfi_program *p = &nfi_model_of(m)->program;
    if (nfi_program_read(p, package, &c->error) == NF_OK) {
        if (p->is_supported)
            nfi_load_weights(c, m, nfi_model_of(m), &package->zip, opts->dtype);
        else
            refuse_unsupported(c, package->zip.file.path, p);
    }
    nf_module_set_training(m, p->is_training);
    return nfi_module_finish(c, m);
}

nf_module *nf_pt2_load(nf_ctx *c, const char *path, const nf_pt2_opts *opts) {
    const char *op = "pt2_load";
    nf_pt2_opts o;
    if (!nfi_check_eager(c, op) || !nfi_check_pointer(c, op, "the path", path) ||
        !nfi_read_options(c, op, opts, &o, sizeof o) || !nfi_check_flags(c, op, o.flags, 0) ||
        (o.dtype && !nfi_check_dtype(c, op, "the dtype", o.dtype, NFI_FLOATS)) ||
        !nfi_check_size(c, op, "max_graphs", o.max_graphs, 0))
        return NULL;
    nfi_package package;
    nf_module *m = nfi_package_open(&package, path, &c->error) == NF_OK ? nfi_load_model(c, &package, &o) : NULL;
    nfi_package_close(&package);
    return m;
}

/* ---- The signature ---- */

int nf_pt2_count(const nf_module *model, nf_pt2_side side) {
    const nfi_model *m = nfi_model_of(model);
    side = nfi_or_default(side, NF_PT2_INPUTS);
    if (!m || (side != NF_PT2_INPUTS && side != NF_PT2_OUTPUTS))
        return -1;
    return side == NF_PT2_INPUTS ? m->program.input_count : m->program.output_count;
}

static const nfi_port *port_at(const nf_module *model, nf_pt2_side side, int index) {
    if (index < 0 || index >= nf_pt2_count(model, side))
        return NULL;
    const nfi_program *p = &nfi_model_of(model)->program;
    return side == NF_PT2_OUTPUTS ? &p->outputs[index] : &p->inputs[index];
}

const char *nf_pt2_name(const nf_module *model, nf_pt2_side side, int index) {
    const nfi_port *port = port_at(model, side, index);
    return port ? port->name : NULL;
}

nf_dtype nf_pt2_dtype(const nf_module *model, nf_pt2_side side, int index) {
    const nfi_port *port = port_at(model, side, index);
    return port ? port->type->example.dtype : 0;
}

int nf_pt2_shape(const nf_module *model, nf_pt2_side side, int index, int64_t *dims, int capacity) {
    const nfi_port *port = port_at(model, side, index);
    if (!port)
        return -1;
    for (int i = 0; dims && i < port->type->example.ndim && i < capacity; i++)
        dims[i] = port->type->sizes[i].fixed;
    return port->type->example.ndim;
}
