/* The first failure, with its message. Internal names start with nfi_ or NFI_, and are never exported. */
#ifndef NFI_BASE_ERROR_H
#define NFI_BASE_ERROR_H

#include <neuralforge/types.h>

#define NFI_PRINTF(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define NFI_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct {
    nf_status status;
    char message[1024];
} nfi_error;

/* Records a failure unless one is already there, and returns the status now held. error may be NULL on clean-up paths
 * that have nobody to tell. */
nf_status nfi_fail(nfi_error *error, nf_status status, const char *format, ...) NFI_PRINTF(3, 4);

/* Returns from the calling function if an nf_status is a failure. */
#define NFI_TRY(expression)                      \
    do {                                         \
        const nf_status nfi_try_ = (expression); \
        if (nfi_try_ != NF_OK)                   \
            return nfi_try_;                     \
    } while (0)

#endif
