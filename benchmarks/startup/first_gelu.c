/* Prints a line as soon as it has one GELU result from a GPU. bench_startup times it. */
#include <math.h>
#include <neuralforge/neuralforge.h>
#include <stdio.h>

int main(void) {
    float values[4] = {1, 1, 1, 1};
    nf_ctx *c = nf_ctx_new("cuda");
    nf_tensor *x = nf_from_host(c, NF_F32, NF_DIMS(4), values, sizeof values);
    nf_status status = nf_read(c, nf_gelu(c, x, NF_GELU_ERF), values, sizeof values);
    int right = status == NF_OK && fabs(values[3] - 0.8413447) < 1e-5;
    if (right)
        puts("ready");
    else
        fprintf(stderr, "first_gelu: %s\n", status == NF_OK ? "wrong result" : nf_error_message(c));
    fflush(stdout);
    nf_ctx_free(c);
    return !right;
}
