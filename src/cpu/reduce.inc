/* The two steps of a reduction, in T. `at` is a position among the elements that one output reduces. */

/* Whether value replaces the best so far: the first NaN wins, and failing that the first maximum. */
NFI_INLINE bool TYPED(beats)(T value, T best) {
    return !(value <= best) && !isnan((double)best);
}

/* Folds count consecutive elements, from position `at`, into the first total. */
NFI_VECTORISED static void TYPED(fold_along)(totals *so_far, const void *elements, int64_t count, int64_t at) {
    const T *values = elements;
    T *total = (T *)&so_far->values;
    if (so_far->adding) {
        T sum = 0;
        NFI_FOLD(sum, NFI_PLUS, i, count, values[i]);
        *total = so_far->started ? *total + sum : sum;
        return;
    }
    for (int64_t i = 0; i < count; i++)
        if ((i == 0 && !so_far->started) || TYPED(beats)(values[i], *total)) {
            *total = values[i];
            so_far->positions[0] = at + i;
        }
}

/* Folds one element, at position `at`, into each of count totals. */
NFI_VECTORISED static void TYPED(fold_across)(totals *so_far, const void *elements, int64_t count, int64_t at) {
    const T *values = elements;
    T *total = (T *)&so_far->values;
    if (so_far->adding && so_far->started) {
        NFI_EACH (i, count)
            total[i] += values[i];
        return;
    }
    for (int64_t i = 0; i < count; i++)
        if (!so_far->started || TYPED(beats)(values[i], total[i])) {
            total[i] = values[i];
            so_far->positions[i] = at;
        }
}
