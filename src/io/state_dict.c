/* A module's parameters and buffers, as PyTorch's state_dict. */
#include "core/check.h"
#include "io/manifest.h"

nf_status nf_module_save(nf_ctx *c, const nf_module *module, const char *path, const nf_save_opts *opts) {
    static const char *const layout[] = {"format", "pt", NULL}; /* transformers asks for it */
    nfi_manifest m = {.op = "module_save"};
    nfi_manifest_add_module(c, &m, module, NF_STATE_ALL, "");
    nfi_manifest_save(c, &m, path, opts, layout);
    nfi_manifest_free(&m);
    return nf_check(c);
}

nf_status nf_module_load(nf_ctx *c, nf_module *module, nf_archive *archive, const char *prefix, uint32_t flags) {
    nfi_manifest m = {.op = "module_load"};
    if (!nfi_healthy(c) || !nfi_check_flags(c, m.op, flags, NF_LOAD_ALLOW_MISSING | NF_LOAD_ALLOW_EXTRA))
        return nf_check(c);
    prefix = prefix ? prefix : "";
    nfi_manifest_add_module(c, &m, module, NF_STATE_ALL, prefix);
    nfi_manifest_match(c, &m, archive, prefix, flags | NFI_LOAD_CONVERTS);
    nfi_manifest_load(c, &m);
    nfi_manifest_free(&m);
    return nf_check(c);
}
