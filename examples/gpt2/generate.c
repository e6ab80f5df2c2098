/* gpt2 generate: continues a prompt. */
#include "commands.h"

#include "decoding.h"
#include "llm/generation.h"

#include <stdlib.h>

static bool run(generation *g, gpt2 *model) {
    const gpt2_config *m = &model->config;
    if (!generation_prepare(g, m->vocabulary, m->positions, &(special_tokens){m->begin_token, {m->end_token}, 1}))
        return false;
    nf_ctx *c = nf_ctx_new(g->device);
    const bool ok = healthy(c) && weights_load(c, model, g->folder, g->dtype ? g->dtype : NF_F32, false) &&
                    generate(c, g, gpt2_for_decoding(model));
    weights_free(model);
    nf_ctx_free(c);
    return ok;
}

int generate_main(int argc, char **argv) {
    generation g;
    generation_parse(&g, argc, argv, "f32");
    gpt2 model = {0};
    const bool ok = config_load(&model.config, g.folder) && run(&g, &model);
    generation_free(&g);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
