#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return false;
}

int exit_status(int code) {
    if (code != EXIT_SUCCESS || (fflush(stdout) == 0 && !ferror(stdout)))
        return code;
    complain("cannot write the output: is the disk full, or stdout closed?");
    return EXIT_FAILURE;
}

bool healthy(nf_ctx *c) {
    return nf_check(c) == NF_OK || complain("%s", nf_error_message(c));
}

void require_test_device(const char *device) {
    nf_ctx *c = nf_ctx_new(device);
    const bool usable = healthy(c);
    nf_ctx_free(c);
    if (usable)
        return;
    const char *required = getenv("NF_REQUIRE_GPU");
    const bool lacks_gpu = strcmp(device, "cuda") == 0 && nf_cuda_device_count() == 0;
    exit(lacks_gpu && !(required && strcmp(required, "1") == 0) ? EXIT_SKIPPED : EXIT_FAILURE);
}

bool on_gpu(const nf_ctx *c) {
    return strstr(nf_ctx_device(c), "cuda") != NULL;
}

void set_default(int64_t *value, int64_t fallback) {
    if (*value == 0)
        *value = fallback;
}
