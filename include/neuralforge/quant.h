/** @file
 * Quantised weights: matrices [rows, columns] in 8 or 4 bits, and the linear layers that take them.
 *
 * Each row is cut into groups of group_size columns, of which the last may be short. An element stands for (value -
 * zero point) * scale, computed in f32 with its group's zero point and scale. A GPU may round that to the dtype of the
 * rows that it multiplies. A weight is never trained. */
#ifndef NEURALFORGE_QUANT_H
#define NEURALFORGE_QUANT_H

#include "decode.h"
#include "module.h"
#include "types.h"

typedef struct nf_qweight nf_qweight;

typedef int32_t nf_quant_format;
enum {
    NF_QUANT_INT8 = 0x1801, /**< values from -128 to 127 */
    NF_QUANT_INT4,          /**< values from -8 to 7 */
    NF_QUANT_FP8,           /**< NF_F8_E4M3 values, with no zero points */
};

/** @name Making a weight
 * None of these calls is allowed during a capture. */

typedef struct nf_quant_opts {
    uint32_t size;          /**< sizeof(nf_quant_opts) */
    nf_quant_format format; /**< required */
    nf_dtype scale_dtype;   /**< NF_F32, NF_F16 or NF_BF16; 0 means NF_F32 */
    int32_t asymmetric;     /**< other than 0 for zero points */
    int64_t group_size;     /**< 0 means a whole row */
    int64_t block_rows;     /**< the rows that share their scales and zero points; 0 means 1 */
} nf_quant_opts;

/** Rounds `weight`, a float matrix, to the nearest values, with scales from each group's extremes. A NaN or an infinity
 * is refused. `opts` is required.
 * @returns_new{nf_qweight_free} */
NF_API nf_qweight *nf_quantize(nf_ctx *c, nf_tensor *weight, const nf_quant_opts *opts);

typedef struct nf_quant_parts {
    uint32_t size; /**< sizeof(nf_quant_parts) */
    nf_quant_format format;
    int64_t rows, columns;
    int64_t group_size, block_rows; /**< as in nf_quant_opts */
    /** [rows, columns] of NF_I8 or NF_F8_E4M3. For NF_QUANT_INT4 it is NF_U8 [rows, ceil(columns / 2)]: each nibble is
     * a value plus 8, and the low one comes first. */
    nf_tensor *values;
    nf_tensor *scales;      /**< [ceil(rows / block_rows), ceil(columns / group_size)] of NF_F32, NF_F16 or NF_BF16 */
    nf_tensor *zero_points; /**< nullable; NF_I8, of the scales' shape */
    /** Nullable, NF_I32 [columns]: each column's group, as GPTQ's g_idx. Every group but the last has group_size
     * columns. An activation order is given by this or by `order`. */
    nf_tensor *group_index;
    nf_tensor *order; /**< nullable, NF_I32 [columns]: column j of `values` is column order[j] of the weight */
} nf_quant_parts;

/** A weight made of these `parts`. It may share their memory, so do not write to them afterwards.
 * @returns_new{nf_qweight_free} */
NF_API nf_qweight *nf_qweight_new(nf_ctx *c, const nf_quant_parts *parts);

/** A weight with the rows of `count` `weights` in turn. They must agree in format, columns, group size and activation
 * order.
 * @returns_new{nf_qweight_free} */
NF_API nf_qweight *nf_qweight_concat(nf_ctx *c, const nf_qweight *const *weights, int count);

/** Frees `weight`. Graphs and backward passes that use it keep its memory. Takes NULL. */
NF_API void nf_qweight_free(nf_qweight *weight);

/** @name Using a weight */

/** Fills in `parts`, whose size the caller has set, with `weight` as it is held. Each row has its own scales, so
 * `block_rows` is 1, and an activation order is in `order`.
 * @returns_status
 * @ownership The tensors are handles on the weight's own memory, in the innermost scope. */
NF_API nf_status nf_qweight_parts(nf_ctx *c, const nf_qweight *weight, nf_quant_parts *parts);

/** The matrix [rows, columns] that `weight` stands for, in a float `dtype`. @returns_tensor */
NF_API nf_tensor *nf_dequantize(nf_ctx *c, const nf_qweight *weight, nf_dtype dtype);

/** nf_linear of `x` with the f32 matrix that `weight` stands for, which the CPU unpacks whole only for NF_F64. The
 * result has x's dtype, or autocast's. Gradients go to x and to `bias`, which is nullable.
 * @returns_tensor */
NF_API nf_tensor *nf_quant_linear(nf_ctx *c, nf_tensor *x, const nf_qweight *weight, nf_tensor *bias);

/** nf_fused_linear of `x`, `bias` and `opts`, with a quantised `weight`. @returns_tensor */
NF_API nf_tensor *nf_quant_fused_linear(nf_ctx *c, nf_tensor *x, const nf_qweight *weight, nf_tensor *bias,
                                        const nf_fused_linear_opts *opts);

/** @name In modules
 * A quantised Linear has, in place of its parameter `weight`, the buffers weight.values, weight.scales, weight.layout
 * and, if it has them, weight.zero_points and weight.order. So it saves and loads as any module does, and takes a LoRA
 * adapter. Optimizers and graphs that hold the old parameter give an error. Neither call is allowed during a
 * capture. */

/** Quantises the Linear layers of `module`, but for those that are quantised already. On failure no layer has changed.
 * @param target picks layers as in nf_lora_attach; NULL picks them all
 * @param opts required
 * @returns_status */
NF_API nf_status nf_module_quantize(nf_ctx *c, nf_module *module, const char *target, const nf_quant_opts *opts);

/** Gives the layer `linear` a copy of `weight`, which has the shape of its own. @returns_status */
NF_API nf_status nf_linear_set_quantized(nf_ctx *c, nf_module *linear, const nf_qweight *weight);

#endif
