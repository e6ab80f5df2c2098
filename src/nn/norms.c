/* The layers that normalise. */
#include "nn/module.h"

#include <float.h>

typedef struct {
    int64_t width;
    double eps;
} norm_settings;

void nfi_add_affine(nf_ctx *c, nf_module *m, int64_t width, uint32_t flags) {
    nfi_module_param(c, m, "weight", !(flags & NF_NO_AFFINE), NF_DIMS(width), 1);
    nfi_module_param(c, m, "bias", !(flags & (NF_NO_AFFINE | NF_NO_BIAS)), NF_DIMS(width), 0);
}

static nf_module *new_norm(nf_ctx *c, const nfi_layer_kind *kind, norm_settings s, uint32_t flags) {
    const char *op = kind->name;
    if (!nfi_check_size(c, op, "the width", s.width, 0) || !nfi_check_range(c, op, "eps", s.eps, 0, DBL_MAX) ||
        !nfi_check_flags(c, op, flags, NF_NO_AFFINE | NF_NO_BIAS))
        return NULL;
    nf_module *m = nfi_module_new(c, kind, &s, sizeof s);
    nfi_add_affine(c, m, s.width, flags);
    return nfi_module_finish(c, m);
}

/* The op cannot check this for a norm that has no weight. */
static bool check_width(nf_ctx *c, const nf_module *m, const nf_tensor *x, int axis) {
    const norm_settings *s = nfi_settings(m);
    return nfi_require(c, nf_dim(x, axis) == s->width, NF_ERR_SHAPE,
                       "%s: x is %s, but its axis %d must have the layer's length, %" PRId64, m->kind->name,
                       NFI_SHAPE(&x->view), axis, s->width);
}

static nf_tensor *layer_norm_forward(nf_ctx *c, const nf_module *m, nf_tensor *x) {
    const norm_settings *s = nfi_settings(m);
    if (!check_width(c, m, x, -1))
        return NULL;
    return nf_layer_norm(c, x, nfi_member_tensor(m, NFI_WEIGHT), nfi_member_tensor(m, NFI_BIAS), s->eps);
}

nf_module *nf_layer_norm_new(nf_ctx *c, int64_t width, double eps, uint32_t flags) {
    static const nfi_layer_kind kind = {"LayerNorm", layer_norm_forward};
    return new_norm(c, &kind, (norm_settings){.width = width, .eps = eps}, flags);
}

static nf_tensor *rms_norm_forward(nf_ctx *c, const nf_module *m, nf_tensor *x) {
    const norm_settings *s = nfi_settings(m);
    return check_width(c, m, x, -1) ? nf_rms_norm(c, x, nfi_member_tensor(m, NFI_WEIGHT), s->eps) : NULL;
}

nf_module *nf_rms_norm_new(nf_ctx *c, int64_t width, double eps, uint32_t flags) {
    static const nfi_layer_kind kind = {"RMSNorm", rms_norm_forward};
    return new_norm(c, &kind, (norm_settings){.width = width, .eps = eps}, flags | NF_NO_BIAS);
}
