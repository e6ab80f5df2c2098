#include "core/dtype.h"

#include <math.h>

static const struct {
    const char *name;
    size_t size;
    double low, beyond; /* an integer dtype holds low <= value < beyond */
} facts[] = {
    [0] = {"invalid", 0, 0, 0},
    [NF_F32] = {"f32", 4, 0, 0},
    [NF_F64] = {"f64", 8, 0, 0},
    [NF_F16] = {"f16", 2, 0, 0},
    [NF_BF16] = {"bf16", 2, 0, 0},
    [NF_I32] = {"i32", 4, -0x1p31, 0x1p31},
    [NF_I64] = {"i64", 8, -0x1p63, 0x1p63},
    [NF_U8] = {"u8", 1, 0, 256},
    [NF_BOOL] = {"bool", 1, 0, 2},
};

size_t nf_dtype_size(nf_dtype dtype) {
    return facts[nfi_dtype_in(dtype, NFI_ALL) ? dtype : 0].size;
}

const char *nf_dtype_name(nf_dtype dtype) {
    return facts[nfi_dtype_in(dtype, NFI_ALL) ? dtype : 0].name;
}

bool nfi_dtype_holds(nf_dtype dtype, double value) {
    return nfi_is_float(dtype) || (value >= facts[dtype].low && value < facts[dtype].beyond && value == trunc(value));
}
