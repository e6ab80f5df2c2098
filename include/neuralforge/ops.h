/** @file
 * Operations on tensors.
 *
 * Semantics are PyTorch's, but for the differences that docs/pytorch.md lists. Every op takes any strides and empty
 * axes. Dtypes never mix outside autocast. "Floats" are NF_F32, NF_F64, NF_F16 and NF_BF16, and "integers" NF_I32,
 * NF_I64 and NF_U8. "Numbers" are both, and "any dtype" adds NF_BOOL. */
#ifndef NEURALFORGE_OPS_H
#define NEURALFORGE_OPS_H

#include "types.h"

/** @name Views and copies */

/** `x` in another `dtype`. Floats become integers by truncation, and NaN becomes 0. If the dtype is x's own, the result
 * is a read-only view.
 * @returns_tensor */
NF_API nf_tensor *nf_cast(nf_ctx *c, nf_tensor *x, nf_dtype dtype);

/** `x` in the shape `dims`, in which one length may be -1. It shares x's memory where the strides allow, so the result
 * is always read-only.
 * @returns_tensor */
NF_API nf_tensor *nf_reshape(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim);

/** `x` in the shape `dims`, as from nf_reshape, but writable as in PyTorch. Where the strides allow it is a view,
 * writable if x is; a row-major x always gives one. Otherwise it is a copy, and a write to it does not reach x.
 * @returns_tensor */
NF_API nf_tensor *nf_reshape_writable(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim);

/** `x` in row-major order, copied only if needed, and so read-only. @returns_tensor */
NF_API nf_tensor *nf_contiguous(nf_ctx *c, nf_tensor *x);

/** A writable row-major copy of `x`. @returns_tensor */
NF_API nf_tensor *nf_clone(nf_ctx *c, nf_tensor *x);

/** A view of `x` with `axis0` and `axis1` swapped, writable if x is. @returns_tensor */
NF_API nf_tensor *nf_transpose(nf_ctx *c, nf_tensor *x, int axis0, int axis1);
/** A view of `x` with its `axes` in this order, writable if x is. @returns_tensor */
NF_API nf_tensor *nf_permute(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes);

/** A view of `x` along `axis`, writable if x is, as Python's [`start`:`stop`:`step`] with a step above 0. Negative
 * bounds count from the end, and bounds past an end are clamped.
 * @returns_tensor */
NF_API nf_tensor *nf_slice(nf_ctx *c, nf_tensor *x, int axis, int64_t start, int64_t stop, int64_t step);

/** A view of `x` that needs no gradient. @returns_tensor */
NF_API nf_tensor *nf_detach(nf_ctx *c, nf_tensor *x);

/** A read-only view of `x` broadcast to `dims`, in which -1 keeps an axis's length. @returns_tensor */
NF_API nf_tensor *nf_expand(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim);

/** A view of `x` without `axis` if its length is 1, writable if x is. @returns_tensor */
NF_API nf_tensor *nf_squeeze(nf_ctx *c, nf_tensor *x, int axis);
/** A view of `x` with a new `axis` of length 1, writable if x is. @returns_tensor */
NF_API nf_tensor *nf_unsqueeze(nf_ctx *c, nf_tensor *x, int axis);

/** Cuts `x` along `axis` into `count` views, writable if x is.
 * @param lengths one for each view, adding up to the axis's length; NULL means equal ones
 * @param[out] parts receives the views, which are NULL on failure
 * @returns_status @outputs_in_scope */
NF_API nf_status nf_split(nf_ctx *c, nf_tensor *x, int axis, const int64_t *lengths, int count, nf_tensor **parts);

/** Joins `count` `tensors`, at least one, along an `axis` that they have, into a row-major copy. @returns_tensor */
NF_API nf_tensor *nf_concat(nf_ctx *c, nf_tensor *const *tensors, int count, int axis);
/** Joins `count` `tensors`, at least one, along a new `axis`, into a row-major copy. @returns_tensor */
NF_API nf_tensor *nf_stack(nf_ctx *c, nf_tensor *const *tensors, int count, int axis);

/** A copy of `x` with these `axes`, or NF_ALL_AXES, reversed. @returns_tensor */
NF_API nf_tensor *nf_flip(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes);

/** A copy of `x` whose elements have moved along `axes`, and wrapped around.
 * @param shifts,nshifts how many places on each axis. With NF_ALL_AXES there is one shift, along the row-major order.
 * @returns_tensor */
NF_API nf_tensor *nf_roll(nf_ctx *c, nf_tensor *x, const int64_t *shifts, int nshifts, const int64_t *axes, int naxes);

/** A copy of `x`, laid end to end several times.
 * @param counts,ncounts how many times on each axis. Counts beyond x's rank add axes in front.
 * @returns_tensor */
NF_API nf_tensor *nf_repeat(nf_ctx *c, nf_tensor *x, const int64_t *counts, int ncounts);

/** The windows of `length` elements that start `step` apart along an `axis` of `x`, as Tensor.unfold gives them, but as
 * a copy. That axis counts the windows, and a new last axis runs through each.
 * @returns_tensor */
NF_API nf_tensor *nf_sliding_windows(nf_ctx *c, nf_tensor *x, int axis, int64_t length, int64_t step);

typedef int32_t nf_pad_mode;
enum { NF_PAD_CONSTANT = 0x301, NF_PAD_REFLECT, NF_PAD_REPLICATE };

/** A copy of `x`, padded in this `mode`.
 * @param pads,npads pairs (before, after): the first for the last axis, the next for the axis before it, and so on. A
 *     negative one crops.
 * @param value for NF_PAD_CONSTANT; otherwise it must be 0
 * @returns_tensor */
NF_API nf_tensor *nf_pad(nf_ctx *c, nf_tensor *x, const int64_t *pads, int npads, nf_pad_mode mode, double value);

/** A copy of the matrices in the last two axes of `x`, with zeros above a `diagonal`. 0 is the main diagonal, and 1 the
 * one above it.
 * @returns_tensor */
NF_API nf_tensor *nf_tril(nf_ctx *c, nf_tensor *x, int64_t diagonal);

/** As nf_tril of `x`, but with zeros below the `diagonal`. @returns_tensor */
NF_API nf_tensor *nf_triu(nf_ctx *c, nf_tensor *x, int64_t diagonal);

/** @name Pointwise ops
 * Operands broadcast. With an integer tensor, a scalar must be a whole number that its dtype holds. An integer divisor
 * of 0 is an error: in a tensor it is NF_ERR_INDEX, which a GPU reports at the next sync or read. A scalar in a
 * comparison is first rounded to the tensor's dtype. The logical ops take all but 0 as true. */

/** `a` + `b`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_add(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** `a` - `b`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_sub(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** `a` * `b`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_mul(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** `a` to the power `b`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_pow(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** `x` + `value`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_add_scalar(nf_ctx *c, nf_tensor *x, double value);
/** `x` - `value`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_sub_scalar(nf_ctx *c, nf_tensor *x, double value);
/** `x` * `value`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_mul_scalar(nf_ctx *c, nf_tensor *x, double value);
/** `x` to the power `value`, for numbers. Integers need a value of 0 or more. @returns_tensor */
NF_API nf_tensor *nf_pow_scalar(nf_ctx *c, nf_tensor *x, double value);
/** `value` - `x`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_rsub_scalar(nf_ctx *c, nf_tensor *x, double value);
/** `value` to the power `x`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_rpow_scalar(nf_ctx *c, nf_tensor *x, double value);
/** Minus `x`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_neg(nf_ctx *c, nf_tensor *x);
/** The absolute value of `x`, for numbers. @returns_tensor */
NF_API nf_tensor *nf_abs(nf_ctx *c, nf_tensor *x);
/** The sign of `x`, for numbers: -1, 0 or 1, and 0 for NaN. @returns_tensor */
NF_API nf_tensor *nf_sign(nf_ctx *c, nf_tensor *x);
/** `x` rounded down, for numbers. @returns_tensor */
NF_API nf_tensor *nf_floor(nf_ctx *c, nf_tensor *x);
/** `x` rounded up, for numbers. @returns_tensor */
NF_API nf_tensor *nf_ceil(nf_ctx *c, nf_tensor *x);
/** `x` rounded towards 0, for numbers. @returns_tensor */
NF_API nf_tensor *nf_trunc(nf_ctx *c, nf_tensor *x);
/** `x` rounded to the nearest whole number, for numbers. A tie goes to the even one. @returns_tensor */
NF_API nf_tensor *nf_round(nf_ctx *c, nf_tensor *x);

/** The numbers `x`, kept between `low` and `high`. -INFINITY and INFINITY leave a side open, for integers too. If low
 * is above high, the result is high.
 * @returns_tensor */
NF_API nf_tensor *nf_clamp(nf_ctx *c, nf_tensor *x, double low, double high);

/** As nf_clamp of `x`, between the tensors `low` and `high`, one of which may be NULL. NaN wins, and at a bound the
 * gradient goes to x.
 * @returns_tensor */
NF_API nf_tensor *nf_clamp_tensor(nf_ctx *c, nf_tensor *x, nf_tensor *low, nf_tensor *high);

/** `x` with `nan`, `posinf` and `neginf` in place of NaN and the infinities. NAN for one of the last two means the
 * dtype's largest or lowest finite value.
 * @returns_tensor */
NF_API nf_tensor *nf_nan_to_num(nf_ctx *c, nf_tensor *x, double nan, double posinf, double neginf);

/** `a` / `b` rounded down, for numbers. @returns_tensor */
NF_API nf_tensor *nf_floor_div(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** `a` / `b` rounded towards 0, for numbers. @returns_tensor */
NF_API nf_tensor *nf_trunc_div(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** What nf_floor_div of `a` by `b` leaves, with b's sign. @returns_tensor */
NF_API nf_tensor *nf_remainder(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** What nf_trunc_div of `a` by `b` leaves, with a's sign. @returns_tensor */
NF_API nf_tensor *nf_fmod(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** `x` / `value` rounded down, for numbers. @returns_tensor */
NF_API nf_tensor *nf_floor_div_scalar(nf_ctx *c, nf_tensor *x, double value);
/** `x` / `value` rounded towards 0, for numbers. @returns_tensor */
NF_API nf_tensor *nf_trunc_div_scalar(nf_ctx *c, nf_tensor *x, double value);
/** nf_remainder of `x` by `value`. @returns_tensor */
NF_API nf_tensor *nf_remainder_scalar(nf_ctx *c, nf_tensor *x, double value);
/** nf_fmod of `x` by `value`. @returns_tensor */
NF_API nf_tensor *nf_fmod_scalar(nf_ctx *c, nf_tensor *x, double value);

/** The bits that are set in both `a` and `b`, for integers and bools. @returns_tensor */
NF_API nf_tensor *nf_bitwise_and(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** The bits that are set in `a` or `b`, for integers and bools. @returns_tensor */
NF_API nf_tensor *nf_bitwise_or(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** The bits that differ in `a` and `b`, for integers and bools. @returns_tensor */
NF_API nf_tensor *nf_bitwise_xor(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** The bits of `x` inverted, for integers and bools. @returns_tensor */
NF_API nf_tensor *nf_bitwise_not(nf_ctx *c, nf_tensor *x);

/** The integers `a` shifted left by `b` bits. A count that is negative or too large shifts every bit out.
 * @returns_tensor */
NF_API nf_tensor *nf_shift_left(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/** As nf_shift_left of `a` by `b`, but to the right. It keeps the sign. @returns_tensor */
NF_API nf_tensor *nf_shift_right(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/** The smaller of `a` and `b`, for any dtype. NaN wins, and a tie shares the gradient. @returns_tensor */
NF_API nf_tensor *nf_minimum(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** The larger of `a` and `b`, for any dtype. NaN wins, and a tie shares the gradient. @returns_tensor */
NF_API nf_tensor *nf_maximum(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/** `a` / `b`, for floats. @returns_tensor */
NF_API nf_tensor *nf_div(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** `x` / `value`, for floats. @returns_tensor */
NF_API nf_tensor *nf_div_scalar(nf_ctx *c, nf_tensor *x, double value);
/** `value` / `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_rdiv_scalar(nf_ctx *c, nf_tensor *x, double value);
/** e to the power `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_exp(nf_ctx *c, nf_tensor *x);
/** The natural logarithm of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_log(nf_ctx *c, nf_tensor *x);
/** log(1 + `x`), for floats, accurate near 0. @returns_tensor */
NF_API nf_tensor *nf_log1p(nf_ctx *c, nf_tensor *x);
/** The square root of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_sqrt(nf_ctx *c, nf_tensor *x);
/** 1 / sqrt(`x`), for floats. @returns_tensor */
NF_API nf_tensor *nf_rsqrt(nf_ctx *c, nf_tensor *x);
/** The sine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_sin(nf_ctx *c, nf_tensor *x);
/** The cosine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_cos(nf_ctx *c, nf_tensor *x);
/** The error function of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_erf(nf_ctx *c, nf_tensor *x);
/** 1 - erf(`x`), for floats. @returns_tensor */
NF_API nf_tensor *nf_erfc(nf_ctx *c, nf_tensor *x);
/** 2 to the power `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_exp2(nf_ctx *c, nf_tensor *x);
/** exp(`x`) - 1, for floats, accurate near 0. @returns_tensor */
NF_API nf_tensor *nf_expm1(nf_ctx *c, nf_tensor *x);
/** The logarithm of `x` to base 2, for floats. @returns_tensor */
NF_API nf_tensor *nf_log2(nf_ctx *c, nf_tensor *x);
/** The logarithm of `x` to base 10, for floats. @returns_tensor */
NF_API nf_tensor *nf_log10(nf_ctx *c, nf_tensor *x);
/** The tangent of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_tan(nf_ctx *c, nf_tensor *x);
/** The inverse sine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_asin(nf_ctx *c, nf_tensor *x);
/** The inverse cosine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_acos(nf_ctx *c, nf_tensor *x);
/** The inverse tangent of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_atan(nf_ctx *c, nf_tensor *x);
/** The hyperbolic sine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_sinh(nf_ctx *c, nf_tensor *x);
/** The hyperbolic cosine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_cosh(nf_ctx *c, nf_tensor *x);
/** The inverse hyperbolic sine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_asinh(nf_ctx *c, nf_tensor *x);
/** The inverse hyperbolic cosine of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_acosh(nf_ctx *c, nf_tensor *x);
/** The inverse hyperbolic tangent of `x`, for floats. @returns_tensor */
NF_API nf_tensor *nf_atanh(nf_ctx *c, nf_tensor *x);
/** The angle of the point (`b`, `a`), for floats. @returns_tensor */
NF_API nf_tensor *nf_atan2(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** log(exp(`a`) + exp(`b`)), for floats. @returns_tensor */
NF_API nf_tensor *nf_logaddexp(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/** NF_BOOL: `a` == `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_eq(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `a` != `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_ne(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `a` < `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_lt(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `a` <= `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_le(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `a` > `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_gt(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `a` >= `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_ge(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `x` == `value`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_eq_scalar(nf_ctx *c, nf_tensor *x, double value);
/** NF_BOOL: `x` != `value`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_ne_scalar(nf_ctx *c, nf_tensor *x, double value);
/** NF_BOOL: `x` < `value`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_lt_scalar(nf_ctx *c, nf_tensor *x, double value);
/** NF_BOOL: `x` <= `value`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_le_scalar(nf_ctx *c, nf_tensor *x, double value);
/** NF_BOOL: `x` > `value`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_gt_scalar(nf_ctx *c, nf_tensor *x, double value);
/** NF_BOOL: `x` >= `value`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_ge_scalar(nf_ctx *c, nf_tensor *x, double value);
/** NF_BOOL: `a` and `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_logical_and(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `a` or `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_logical_or(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: `a` or `b` but not both, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_logical_xor(nf_ctx *c, nf_tensor *a, nf_tensor *b);
/** NF_BOOL: not `x`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_logical_not(nf_ctx *c, nf_tensor *x);
/** NF_BOOL: whether `x` is NaN, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_isnan(nf_ctx *c, nf_tensor *x);
/** NF_BOOL: whether `x` is infinite, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_isinf(nf_ctx *c, nf_tensor *x);
/** NF_BOOL: whether `x` is neither NaN nor infinite, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_isfinite(nf_ctx *c, nf_tensor *x);

/** `a` where the NF_BOOL `condition` holds, and elsewhere `b`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_where(nf_ctx *c, nf_tensor *condition, nf_tensor *a, nf_tensor *b);
/** `value` where the NF_BOOL `mask` holds, and elsewhere `x`, for any dtype. @returns_tensor */
NF_API nf_tensor *nf_masked_fill(nf_ctx *c, nf_tensor *x, nf_tensor *mask, double value);

/** @name Activations
 * They take floats, unless they say otherwise. */

/** max(`x`, 0), for integers too. @returns_tensor */
NF_API nf_tensor *nf_relu(nf_ctx *c, nf_tensor *x);
/** 1 / (1 + exp(-`x`)). @returns_tensor */
NF_API nf_tensor *nf_sigmoid(nf_ctx *c, nf_tensor *x);
/** The hyperbolic tangent of `x`. @returns_tensor */
NF_API nf_tensor *nf_tanh(nf_ctx *c, nf_tensor *x);
/** `x` * sigmoid(x). @returns_tensor */
NF_API nf_tensor *nf_silu(nf_ctx *c, nf_tensor *x);
/** `x` * tanh(softplus(x)). @returns_tensor */
NF_API nf_tensor *nf_mish(nf_ctx *c, nf_tensor *x);
/** `x` where it is positive, and elsewhere `negative_slope` * x. @returns_tensor */
NF_API nf_tensor *nf_leaky_relu(nf_ctx *c, nf_tensor *x, double negative_slope);
/** The scaled ELU of `x`, with the constants of self-normalising networks. @returns_tensor */
NF_API nf_tensor *nf_selu(nf_ctx *c, nf_tensor *x);
/** `x` / 6 + 1 / 2, kept between 0 and 1. @returns_tensor */
NF_API nf_tensor *nf_hardsigmoid(nf_ctx *c, nf_tensor *x);
/** `x` * hardsigmoid(x). @returns_tensor */
NF_API nf_tensor *nf_hardswish(nf_ctx *c, nf_tensor *x);
/** log(sigmoid(`x`)). @returns_tensor */
NF_API nf_tensor *nf_logsigmoid(nf_ctx *c, nf_tensor *x);

/** `x` where it is positive, and elsewhere `alpha` * (exp(x) - 1). PyTorch's default is 1. @returns_tensor */
NF_API nf_tensor *nf_elu(nf_ctx *c, nf_tensor *x, double alpha);
/** `x` where it is positive, and elsewhere `alpha` * (exp(x / alpha) - 1). PyTorch's default is 1. @returns_tensor */
NF_API nf_tensor *nf_celu(nf_ctx *c, nf_tensor *x, double alpha);

/** nf_clamp of the numbers `x`, with `low` at most `high`, and no gradient at a bound. ReLU6 has the bounds 0 and 6.
 * @returns_tensor */
NF_API nf_tensor *nf_hardtanh(nf_ctx *c, nf_tensor *x, double low, double high);

/** nf_leaky_relu of `x` with learned slopes: `weight` holds one, or one for each channel on x's axis 1.
 * @returns_tensor */
NF_API nf_tensor *nf_prelu(nf_ctx *c, nf_tensor *x, nf_tensor *weight);

/** The first half of `x` along `axis`, times the sigmoid of the second. @returns_tensor */
NF_API nf_tensor *nf_glu(nf_ctx *c, nf_tensor *x, int axis);

/** log(1 + exp(`beta` * `x`)) / beta, or x where beta * x is above `threshold`. PyTorch's defaults are 1 and 20.
 * @returns_tensor */
NF_API nf_tensor *nf_softplus(nf_ctx *c, nf_tensor *x, double beta, double threshold);

/** Exact, or by the tanh approximation of GPT-2. */
typedef int32_t nf_gelu_form;
enum { NF_GELU_ERF = 0x201, NF_GELU_TANH };

/** The GELU of `x`, in this `form`. @returns_tensor */
NF_API nf_tensor *nf_gelu(nf_ctx *c, nf_tensor *x, nf_gelu_form form);

/** silu(`gate`) * `up`, in one kernel. The two may be the nf_split halves of one projection. @returns_tensor */
NF_API nf_tensor *nf_swiglu(nf_ctx *c, nf_tensor *gate, nf_tensor *up);
/** gelu(`gate`) * `up`, with the GELU in this `form`, in one kernel. @returns_tensor */
NF_API nf_tensor *nf_geglu(nf_ctx *c, nf_tensor *gate, nf_tensor *up, nf_gelu_form form);

/** For option structs, each of which says which it takes and what 0 means. An nf_gelu_form is one of these too. */
typedef int32_t nf_activation;
enum {
    NF_ACTIVATION_GELU_ERF = NF_GELU_ERF,
    NF_ACTIVATION_GELU_TANH = NF_GELU_TANH,
    NF_ACTIVATION_SWIGLU,
    NF_ACTIVATION_RELU
};

/** @name Rotary position embedding */

/** Pair i is elements 2i and 2i + 1, as in GPT-J. Without it, they are i and i + rotary_dim / 2, as in Llama. */
enum { NF_ROPE_INTERLEAVED = 0x08080000 };

typedef struct nf_rope_opts {
    uint32_t size, flags;   /**< size is sizeof(nf_rope_opts) */
    int64_t rotary_dim;     /**< the leading elements that turn: even, and at most 8192; 0 means all */
    double base;            /**< pair i has the frequency base^(-2i / rotary_dim); 0 means 10000 */
    nf_tensor *frequencies; /**< in place of base: finite NF_F32 or NF_F64 [rotary_dim / 2], which need no gradient */
} nf_rope_opts;

/** Turns each pair of the last axis of `x`, whose length is even, by its position times its frequency, in one kernel.
 * @param positions NF_I32 or NF_I64, broadcast to x's other axes: for [batch, heads, length, d] it is [length] or
 *     [batch, 1, length]
 * @param opts nullable
 * @returns_tensor */
NF_API nf_tensor *nf_rope(nf_ctx *c, nf_tensor *x, nf_tensor *positions, const nf_rope_opts *opts);

/** @name Reductions
 * Axes are NF_DIMS(...) or NF_ALL_AXES; an empty list of them is an error. reductions.h has more. */

enum { NF_KEEP_DIMS = 0x04080000 };

/** The sum of `x` over `axes`. Integers and bools sum to NF_I64.
 * @param flags 0, or NF_KEEP_DIMS to leave each reduced axis with length 1
 * @returns_tensor */
NF_API nf_tensor *nf_sum(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags);

/** The mean of the floats `x` over `axes`, with nf_sum's `flags`. @returns_tensor */
NF_API nf_tensor *nf_mean(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags);

/** The maximum of `x` over `axes`, with nf_sum's `flags`. As in torch.amax, NaN wins and ties share the gradient.
 * @returns_tensor */
NF_API nf_tensor *nf_max(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags);

/** The NF_I64 position of the first maximum of `x` along `axis`, with nf_sum's `flags`. @returns_tensor */
NF_API nf_tensor *nf_argmax(nf_ctx *c, nf_tensor *x, int axis, uint32_t flags);

/** exp(`x`) over its sum along `axis`, for floats, without overflow. @returns_tensor */
NF_API nf_tensor *nf_softmax(nf_ctx *c, nf_tensor *x, int axis);

/** @name Products */

/** The matrix product of the floats `a` and `b`. As in torch.matmul, leading axes broadcast, and an operand of rank 1
 * is a vector.
 * @returns_tensor */
NF_API nf_tensor *nf_matmul(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/** The sum of the products of `a` and `b`, two vectors of numbers of one length, in their dtype. @returns_tensor */
NF_API nf_tensor *nf_dot(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/** As torch.einsum, for `count` float `operands`, at least one. The result may share an operand's memory, so it is
 * read-only.
 * @param equation such as "bij,bjk->bik", "ii" or "...d,d"
 * @returns_tensor */
NF_API nf_tensor *nf_einsum(nf_ctx *c, const char *equation, nf_tensor *const *operands, int count);

/** `x` [..., in] times the transpose of `weight` [out, in], plus `bias` [out], which is nullable. @returns_tensor */
NF_API nf_tensor *nf_linear(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias);

/** nf_gelu, in this `form`, of nf_linear of `x`, `weight` and `bias` (nullable), in one kernel. @returns_tensor */
NF_API nf_tensor *nf_linear_gelu(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias, nf_gelu_form form);

/** The rows of `table` [rows, width] that `indices` names. The indices are NF_I32 or NF_I64, of any shape.
 * @returns_tensor */
NF_API nf_tensor *nf_embedding(nf_ctx *c, nf_tensor *table, nf_tensor *indices);

/** @name Norms over the last axis */

/** (`x` - mean) / sqrt(variance + `eps`) * `weight` + `bias`. The last two are nullable. @returns_tensor */
NF_API nf_tensor *nf_layer_norm(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias, double eps);
/** `x` / sqrt(mean(x^2) + `eps`) * `weight`, which is nullable. @returns_tensor */
NF_API nf_tensor *nf_rms_norm(nf_ctx *c, nf_tensor *x, nf_tensor *weight, double eps);

/** nf_layer_norm, with `weight`, `bias` and `eps`, of `x` + `residual`, which have one shape, in one kernel. Under
 * autocast the sum is f32, and the result is in the autocast dtype, ready for the product that follows.
 * @param[out] sum nullable: receives x + residual
 * @returns_tensor @outputs_in_scope */
NF_API nf_tensor *nf_add_layer_norm(nf_ctx *c, nf_tensor *x, nf_tensor *residual, nf_tensor *weight, nf_tensor *bias,
                                    double eps, nf_tensor **sum);

/** As nf_add_layer_norm of `x` and `residual`, with its `sum`, but for nf_rms_norm with `weight` and `eps`.
 * @returns_tensor @outputs_in_scope */
NF_API nf_tensor *nf_add_rms_norm(nf_ctx *c, nf_tensor *x, nf_tensor *residual, nf_tensor *weight, double eps,
                                  nf_tensor **sum);

/** @name Attention */

enum {
    NF_ATTN_CAUSAL = 0x00030000, /**< the last query lines up with the tensor's last key */
    NF_ATTN_CACHE = 0x01000100,  /**< with NF_ATTN_CAUSAL: it lines up with key kv_lengths[b] - 1 instead */
    NF_ATTN_WINDOW = 0x20001000, /**< a sliding window, of `window` keys */
};

typedef struct {
    uint32_t size, flags;  /**< size is sizeof(nf_attention_opts) */
    nf_tensor *mask;       /**< broadcast to [batch, heads, q_len, kv_len]: bool (true attends) or additive */
    nf_tensor *kv_lengths; /**< NF_I32 [batch]: the keys in use, for padded batches and caches */
    double scale;          /**< 0 means 1/sqrt(d) */
    double dropout;
    /** With NF_ATTN_WINDOW, at least 1. A query sees only the keys that are fewer than this many positions from the one
     * that it lines up with: before it, and without NF_ATTN_CAUSAL after it too. */
    int64_t window;
    /** Packed sequences, for q_len == kv_len. NF_I32 [documents] or [batch, documents]: the lengths of the documents
     * that lie one after another in a row. A query sees only its own. A negative length, or a row of them that does not
     * add up to q_len, is NF_ERR_INDEX, which a GPU reports at the next sync or read. */
    nf_tensor *document_lengths;
    double soft_cap; /**< above 0, a score s becomes soft_cap * tanh(s / soft_cap) before the mask is added */
} nf_attention_opts;

/** softmax(scale q k^T + mask) v, as [batch, heads, q_len, dv], without storing the scores. A query that sees no key
 * gives zeros. An additive mask is f32 or of q's dtype. Keys and values past kv_lengths may hold anything.
 * @param q [batch, heads, q_len, d], where d is at most 256
 * @param k [batch, kv_heads, kv_len, d], where kv_heads divides heads
 * @param v [batch, kv_heads, kv_len, dv], where dv is at most 256
 * @param opts nullable
 * @returns_tensor */
NF_API nf_tensor *nf_attention(nf_ctx *c, nf_tensor *q, nf_tensor *k, nf_tensor *v, const nf_attention_opts *opts);

/** @name Losses
 * Except in the cross-entropies over classes, the input and the target are floats of one shape, and both receive
 * gradients. */

enum { NF_IGNORE_INDEX = -100 };

/** How a loss combines its terms. NF_REDUCE_BATCH_MEAN divides their sum by the length of the first axis, and is for
 * nf_kl_div alone. */
typedef int32_t nf_reduction;
enum { NF_REDUCE_MEAN = 0x401, NF_REDUCE_SUM, NF_REDUCE_NONE, NF_REDUCE_BATCH_MEAN };

typedef struct nf_cross_entropy_opts {
    uint32_t size; /**< sizeof(nf_cross_entropy_opts) */
    nf_reduction reduction;
    double label_smoothing; /**< from 0 to 1 */
} nf_cross_entropy_opts;

/** The cross-entropy of `logits` [..., classes] against `targets`, which is NF_I32 or NF_I64 [...]. The result is
 * NF_F32, or NF_F64 for f64 logits.
 * @param opts nullable: by default it is the mean over the targets that are not NF_IGNORE_INDEX, or 0 if all are
 * @returns_tensor */
NF_API nf_tensor *nf_cross_entropy(nf_ctx *c, nf_tensor *logits, nf_tensor *targets, const nf_cross_entropy_opts *opts);

/** nf_cross_entropy of `logits`, `targets` and `opts`, in which the targets that equal `ignore_index` are left out.
 * @param weight nullable; floats [classes], which receive no gradient. Class k counts weight[k] times, and a mean
 *     divides by the sum of the targets' weights.
 * @returns_tensor */
NF_API nf_tensor *nf_weighted_cross_entropy(nf_ctx *c, nf_tensor *logits, nf_tensor *targets, nf_tensor *weight,
                                            int64_t ignore_index, const nf_cross_entropy_opts *opts);

/** nf_cross_entropy, with `targets` and `opts`, of nf_linear of `x`, `weight` and `bias`, for a language model's last
 * layer. It takes a few thousand rows at a time, so the logits are never stored whole. With grad mode on, a mean or a
 * sum does the work of its backward pass at once. The bias and the options are nullable.
 * @returns_tensor */
NF_API nf_tensor *nf_linear_cross_entropy(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias,
                                          nf_tensor *targets, const nf_cross_entropy_opts *opts);

/** The squared differences of `input` and `target`, combined by `reduction`. @returns_tensor */
NF_API nf_tensor *nf_mse_loss(nf_ctx *c, nf_tensor *input, nf_tensor *target, nf_reduction reduction);
/** The absolute differences of `input` and `target`, combined by `reduction`. @returns_tensor */
NF_API nf_tensor *nf_l1_loss(nf_ctx *c, nf_tensor *input, nf_tensor *target, nf_reduction reduction);

/** Quadratic in the differences of `input` and `target` up to `delta`, which is above 0, and linear beyond. The terms
 * are combined by `reduction`.
 * @returns_tensor */
NF_API nf_tensor *nf_huber_loss(nf_ctx *c, nf_tensor *input, nf_tensor *target, double delta, nf_reduction reduction);

/** The binary cross-entropy of sigmoid(`logits`) against `target`, combined by `reduction`. `weight` scales each term,
 * and `pos_weight` its positive part. Both are nullable, and broadcast to the logits.
 * @returns_tensor */
NF_API nf_tensor *nf_binary_cross_entropy_with_logits(nf_ctx *c, nf_tensor *logits, nf_tensor *target,
                                                      nf_tensor *weight, nf_tensor *pos_weight, nf_reduction reduction);

enum { NF_KL_LOG_TARGET = 0x08000100 };

/** `target` * (log(target) - `input`), combined by `reduction`. The input holds log-probabilities, and so does the
 * target if `flags` is NF_KL_LOG_TARGET.
 * @returns_tensor */
NF_API nf_tensor *nf_kl_div(nf_ctx *c, nf_tensor *input, nf_tensor *target, nf_reduction reduction, uint32_t flags);

#endif
