/* Reading by index. */
#include "ops/common.h"

static bool plan_embedding(nf_ctx *c, nfi_plan *plan) {
    const nfi_view *table = plan->in[0];
    nfi_view shape = *plan->in[1];
    if (!nfi_check_dtype(c, plan->name, "indices", shape.dtype, NFI_INDICES) ||
        !nfi_require(c, table->ndim == 2 && shape.ndim < NF_MAX_DIMS, NF_ERR_SHAPE,
                     "%s: the table %s must be [rows, width], and the indices %s have fewer than %d axes", plan->name,
                     NFI_SHAPE(table), NFI_SHAPE(&shape), NF_MAX_DIMS))
        return false;
    shape.dims[shape.ndim++] = table->dims[1];
    plan->out[0] = nfi_layout(&shape, plan->dtype);
    return true;
}

static void embedding_derivative(nf_ctx *c, nfi_gradients *g) {
    const nfi_view layouts[NFI_MAX_OUTPUTS] = {nfi_layout(g->shape[0], nfi_compute_dtype(g->shape[0]->dtype))};
    g->din[0] = nfi_apply(c, &(nfi_request){.op = NFI_OP_EMBEDDING_BACKWARD,
                                            .in = {g->dout[0], g->in[1]},
                                            .plan = nfi_plan_given,
                                            .extra = layouts,
                                            .into = {g->into[0]}});
}

nf_tensor *nf_embedding(nf_ctx *c, nf_tensor *table, nf_tensor *indices) {
    if (!nfi_check_tensor(c, "embedding", "table", table) || !nfi_check_tensor(c, "embedding", "indices", indices))
        return NULL;
    return nfi_apply(c, &(nfi_request){.op = NFI_OP_EMBEDDING,
                                       .in = {table, indices},
                                       .plan = plan_embedding,
                                       .derivative = embedding_derivative});
}
