/* One loop for each formula of core/pointwise.def, computing in T, whose dtype is T_DTYPE. APPLY names the function.
 * cpu/scalar_math.h, which has a T of its own, must have been included before T was defined. */
#include "cpu/elements.h"
#include "cpu/formulas.h"
#include "cpu/simd.h"

#define is_nan(x) isnan((double)(x))
#define rsqrt(x) (1 / sqrt(x))
#define NFI_FORMULA NFI_INLINE
#include "base/formulas.h"

APPLY(const nfi_formula *formula) {
    const T *first = formula->in[0], *second = formula->in[1], *third = formula->in[2];
    const T p = T_DTYPE == NF_I64 ? (T)nfi_f64_to_i64(formula->p) : (T)formula->p;
    const T q = T_DTYPE == NF_I64 ? (T)nfi_f64_to_i64(formula->q) : (T)formula->q;
    const int64_t count = formula->count;
    T *out = formula->out;
    switch (formula->op) {
#define NFI_POINTWISE(id, name, inputs, dtypes, saves, expression)                         \
    case NFI_OP_##id:                                                                      \
        if (NFI_##dtypes >> T_DTYPE & 1) {                                                 \
            NFI_EACH (i, count) {                                                          \
                const T a = (inputs) > 0 ? first[i] : 0, b = (inputs) > 1 ? second[i] : 0; \
                const T c = (inputs) > 2 ? third[i] : 0;                                   \
                (void)a, (void)b, (void)c, (void)p, (void)q;                               \
                out[i] = (T)(expression);                                                  \
            }                                                                              \
        }                                                                                  \
        break;
#include "core/pointwise.def"
#undef NFI_POINTWISE
    default:
        break;
    }
}
