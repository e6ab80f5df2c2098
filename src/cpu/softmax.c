/* Softmax and cross-entropy. */
#include "base/integer.h"
#include "cpu/elements.h"
#include "cpu/ops.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"

#include <string.h>

#define NFI_TEMPLATE "cpu/softmax.inc"
#include "cpu/each_type.inc"

static nf_status over_rows(const nfi_call *call, const nfi_view *matrix, nfi_cpu_body *body) {
    nfi_cpu_parallel(nfi_view_rows(matrix), 2 * nfi_view_width(matrix), body, call);
    return NF_OK;
}

nf_status nfi_cpu_softmax(const nfi_call *call) {
    if (call->op == NFI_OP_LOG_SOFTMAX)
        return over_rows(call, call->in[0], NFI_FOR_FLOAT(log_softmax, call->in[0]->dtype));
    return over_rows(call, call->in[0], NFI_FOR_FLOAT(softmax, call->in[0]->dtype));
}

nf_status nfi_cpu_softmax_backward(const nfi_call *call) {
    return over_rows(call, call->in[0], NFI_FOR_FLOAT(softmax_backward, call->in[0]->dtype));
}

nf_status nfi_cpu_cross_entropy(const nfi_call *call) {
    const nfi_view *logits = call->in[0];
    const int64_t rows = nfi_view_rows(logits), classes = nfi_view_width(logits);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t target = nfi_index_at(call->in[1], row);
        if (target != NF_IGNORE_INDEX && (target < 0 || target >= classes))
            return nfi_fail_fault(call->error, NFI_FAULT_TARGET, target, classes);
    }
    return over_rows(call, logits, NFI_FOR_FLOAT(cross_entropy, logits->dtype));
}

nf_status nfi_cpu_cross_entropy_backward(const nfi_call *call) {
    return over_rows(call, call->in[1], NFI_FOR_FLOAT(cross_entropy_backward, call->in[1]->dtype));
}
