#include "work.h"
#include "generic.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { NORM_BIAS = 2, NORM_RESIDUAL = 3 };

static const double NORM_EPS = 1e-5, CPU_BYTES = 6e8, CPU_FLOPS = 1e11;

static const work_layout layouts[] = {
    [COPY] = {{"ab", "ab"}, "ab", {2}, 1},
    [MATMUL] = {{"ab", "cb"}, "ac", {48, 0, 48}, 1},
    [EAGER_ADD] = {{"a"}, "a", {0}, 0},
    [GELU] = {{"ab"}, "ab", {48}, 1},
    [LAYER_NORM] = {{"ab", "b", "b", "ab"}, "ab", {48}, 1},
    [RMS_NORM] = {{"ab", "b", "b", "ab"}, "ab", {48}, 1},
    [LINEAR_GELU] = {{"ab", "cb", "c"}, "ac", {48, 0, 48}, 1},
    [ATTENTION] = {{"abcd", "abed", "abed"}, "abcd", {1, 1, 48}, 2},
};

const char work_forms[] =
    "  copy N MiB\n"
    "  matmul N^3\n"
    "  eager add of N floats\n"
    "  gelu none|tanh ROWSxWIDTH\n"
    "  [add+]layernorm|rmsnorm fwd|fwd+bwd ROWSxWIDTH\n"
    "  linear+gelu [erf] [fwd+bwd] ROWSxINxOUT\n"
    "  attention fwd|fwd+bwd BATCHxHEADSxLENGTHxD [causal]\n"
    "  pointwise copy|cast|exp|sigmoid|tanh|silu|add|mul|div|gt|where A[xB[xC]] OPERAND,... [f32]\n"
    "  reduce sum|mean|max|var|argmax A[xB[xC]] OPERAND->KEPT [f32]\n"
    "An OPERAND lists its axes, from a to c, in their order in memory: ba is transposed, and b is broadcast.\n"
    "It may end in +1 (one element off alignment) or :2 (every other element). The mask of `where` is last.\n";

/* Each take_ function moves *rest past what it matches. */
static bool take(const char **rest, const char *words) {
    size_t length = strlen(words);
    if (strncmp(*rest, words, length) != 0)
        return false;
    *rest += length;
    return true;
}

static bool take_extents(const char **rest, work *w, int count) {
    for (int i = 0; i < count; i++) {
        if ((i > 0 && !take(rest, "x")) || !isdigit((unsigned char)**rest))
            return false;
        char *end;
        w->extents[i] = strtoll(*rest, &end, 10);
        *rest = end;
        if (w->extents[i] < 1 || w->extents[i] > INT32_MAX)
            return false;
    }
    return true;
}

static bool take_pass(const char **rest, work *w) {
    w->backward = take(rest, "fwd+bwd ");
    return w->backward || take(rest, "fwd ");
}

static bool take_work(const char **rest, work *w) {
    if (take(rest, "copy ")) {
        w->kind = COPY;
        w->extents[1] = (1 << 20) / (int64_t)nf_dtype_size(w->dtype);
        return take_extents(rest, w, 1) && take(rest, " MiB");
    }
    if (take(rest, "matmul ")) {
        w->kind = MATMUL;
        bool ok = take_extents(rest, w, 1) && take(rest, "^3");
        w->extents[1] = w->extents[2] = w->extents[0];
        return ok;
    }
    if (take(rest, "eager add of ")) {
        w->kind = EAGER_ADD;
        w->dtype = NF_F32;
        return take_extents(rest, w, 1) && take(rest, " floats");
    }
    if (take(rest, "gelu ")) {
        w->kind = GELU;
        w->form = take(rest, "tanh ") ? NF_GELU_TANH : NF_GELU_ERF;
        return (w->form == NF_GELU_TANH || take(rest, "none ")) && take_extents(rest, w, 2);
    }
    if (take(rest, "linear+gelu ")) {
        w->kind = LINEAR_GELU;
        w->form = take(rest, "erf ") ? NF_GELU_ERF : NF_GELU_TANH;
        w->backward = take(rest, "fwd+bwd ");
        return take_extents(rest, w, 3);
    }
    if (take(rest, "attention ")) {
        w->kind = ATTENTION;
        bool ok = take_pass(rest, w) && take_extents(rest, w, 4);
        w->extents[4] = w->extents[2];
        w->causal = take(rest, " causal");
        return ok;
    }
    w->residual = take(rest, "add+");
    w->kind = take(rest, "rmsnorm ") ? RMS_NORM : LAYER_NORM;
    return (w->kind == RMS_NORM || take(rest, "layernorm ")) && take_pass(rest, w) && take_extents(rest, w, 2);
}

bool work_parse(work *w, const char *name, nf_dtype dtype) {
    *w = (work){.dtype = dtype};
    if (strlen(name) >= MAX_NAME)
        return false;
    if (strncmp(name, "pointwise ", strlen("pointwise ")) == 0 || strncmp(name, "reduce ", strlen("reduce ")) == 0)
        return generic_parse(w, name);
    bool ok = take_work(&name, w) && !*name;
    w->layout = layouts[w->kind];
    return ok;
}

static bool is_norm(const work *w) {
    return w->kind == LAYER_NORM || w->kind == RMS_NORM;
}

bool work_has_input(const work *w, int input) {
    if (is_norm(w) && input == NORM_RESIDUAL)
        return w->residual;
    return w->layout.inputs[input][0] && !(w->kind == RMS_NORM && input == NORM_BIAS);
}

/* The forward rows of norms and attention are those of training, which save statistics for backward. The residual's
 * gradient would only be a second copy of x's. */
bool work_needs_grad(const work *w, int input) {
    if (!work_has_input(w, input))
        return false;
    return is_norm(w) ? input != NORM_RESIDUAL : w->backward || w->kind == ATTENTION;
}

double work_bytes(const work *w) {
    if (w->kind == GENERIC)
        return generic_bytes(w);
    if (w->kind != COPY && w->kind != GELU && !is_norm(w))
        return 0;
    int passes = 2 + (w->residual ? 2 : 0) + (w->backward ? 3 : 0);
    return (double)w->extents[0] * (double)w->extents[1] * (double)nf_dtype_size(w->dtype) * passes;
}

double work_flops(const work *w) {
    double abc = (double)w->extents[0] * (double)w->extents[1] * (double)w->extents[2];
    if (w->kind == ATTENTION) /* backward has five products to forward's two */
        return abc * (double)w->extents[3] * (double)w->extents[4] * (w->causal ? 2 : 4) * (w->backward ? 3.5 : 1);
    return w->kind == MATMUL || w->kind == LINEAR_GELU ? abc * (w->backward ? 6 : 2) : 0;
}

double work_slice_for_cpu(work *w) {
    double scale = 1;
    for (int i = 0; i < w->layout.batch_extents; i++) {
        double excess = fmax(1, fmax(work_bytes(w) / CPU_BYTES, work_flops(w) / CPU_FLOPS));
        double kept = ceil((double)w->extents[i] / excess);
        scale *= (double)w->extents[i] / kept;
        w->extents[i] = (int64_t)kept;
    }
    return scale;
}

nf_tensor *work_forward(nf_ctx *c, const work *w, nf_tensor *const *inputs, nf_tensor *mask) {
    nf_tensor *x = inputs[0], *weight = inputs[1], *bias = inputs[2], *residual = inputs[NORM_RESIDUAL], *sum;
    switch (w->kind) {
    case COPY:
        return nf_assign(c, inputs[1], x) == NF_OK ? inputs[1] : NULL;
    case MATMUL:
        return nf_linear(c, x, weight, NULL);
    case EAGER_ADD:
        return nf_add(c, x, x);
    case GELU:
        return nf_gelu(c, x, w->form);
    case LAYER_NORM:
        return residual ? nf_add_layer_norm(c, x, residual, weight, bias, NORM_EPS, &sum)
                        : nf_layer_norm(c, x, weight, bias, NORM_EPS);
    case RMS_NORM:
        return residual ? nf_add_rms_norm(c, x, residual, weight, NORM_EPS, &sum) : nf_rms_norm(c, x, weight, NORM_EPS);
    case LINEAR_GELU:
        return nf_linear_gelu(c, x, weight, bias, w->form);
    case GENERIC:
        return generic_forward(c, w, inputs);
    case ATTENTION:
        break;
    }
    nf_attention_opts opts = {.size = sizeof opts, .flags = w->causal && !mask ? NF_ATTN_CAUSAL : 0, .mask = mask};
    return nf_attention(c, inputs[0], inputs[1], inputs[2], &opts);
}
