#include "support/delay.h"

#include "support/testing.h"

void delay(nf_ctx *c) {
    if (!on_gpu())
        return;
    nf_tensor *x = nf_full(c, NF_F32, NF_DIMS(2048, 2048), 0);
    for (int i = 0; i < 12; i++)
        x = nf_matmul(c, x, x);
}
