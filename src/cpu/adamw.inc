/* AdamW's update of a run of parameters, in T. */

NFI_VECTORISED static void TYPED(update)(const step_factors *factors, const nfi_optim_slot *slot, int64_t first,
                                         int64_t count) {
    const nfi_run stored = {nfi_element(slot->param, slot->dtype, first), slot->dtype, 1};
    const nfi_run gradient = {nfi_element(slot->grad, slot->dtype, first), slot->dtype, 1};
    nfi_chunk param_chunk, grad_chunk;
    T *param = nfi_cpu_load(stored, count, T_DTYPE, &param_chunk);
    const T *grad = nfi_cpu_load(gradient, count, T_DTYPE, &grad_chunk);
    T *mean = (T *)slot->moments[0] + first, *square = (T *)slot->moments[1] + first;
    const T mean_gain = (T)(1 - factors->beta1), beta2 = (T)factors->beta2, square_gain = (T)(1 - factors->beta2);
    const T shrink = (T)factors->shrink, step_size = (T)factors->step_size;
    const T root_gain = (T)factors->root_gain, eps = (T)factors->eps;
    NFI_EACH (i, count) {
        mean[i] += (grad[i] - mean[i]) * mean_gain;
        square[i] = square[i] * beta2 + square_gain * grad[i] * grad[i];
        const T root = _Generic(square[i], float : sqrtf, default : sqrt)(square[i]);
        param[i] = param[i] * shrink - step_size * mean[i] / (root * root_gain + eps);
    }
    nfi_cpu_store(stored, count, T_DTYPE, param);
}
