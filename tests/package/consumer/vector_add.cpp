#include <neuralforge/neuralforge.h>
#include <stdio.h>

int main() {
    nf_ctx *c = nf_ctx_new("cpu");
    nf_tensor *sum = nf_add(c, nf_arange(c, NF_F32, 1, 5, 1), nf_arange(c, NF_F32, 10, 50, 10));
    float values[4] = {};
    const bool ok = nf_read(c, nf_reshape(c, sum, NF_DIMS(2, 2)), values, sizeof values) == NF_OK;
    if (ok)
        printf("%g %g %g %g, on %s\n", values[0], values[1], values[2], values[3], nf_ctx_device(c));
    else
        fprintf(stderr, "%s\n", nf_error_message(c));
    nf_ctx_free(c);
    return ok ? 0 : 1;
}
