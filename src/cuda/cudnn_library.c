#include "cuda/cudnn_library.h"

#include "base/log.h"
#include "cuda/library.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PARTS = 6 };

/* libcudnn is a shim that opens these parts when it needs them, and aborts if it cannot. So they are opened first, each
 * after those that it needs. */
static const struct {
    int major;
    const char *parts[MOST_PARTS];
} versions[] = {
    {9, {"graph", "ops", "cnn", "engines_precompiled", "engines_runtime_compiled", "heuristic"}},
    {8, {"ops_infer", "ops_train", "cnn_infer", "cnn_train"}},
};

static pthread_once_t tried = PTHREAD_ONCE_INIT;
static nfi_cudnn_library library;
static bool is_open;

static nf_status open_parts(int version, const char *shim, nfi_error *error) {
    const char *slash = strrchr(shim, '/');
    const int folder = slash ? (int)(slash + 1 - shim) : 0;
    for (int i = 0; i < MOST_PARTS && versions[version].parts[i]; i++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%.*slibcudnn_%s.so.%d", folder, shim, versions[version].parts[i],
                       versions[version].major);
        NFI_TRY(nfi_library_open(path, NULL, 0, error));
    }
    return NF_OK;
}

static nf_status open_shim(const char *path, nfi_error *error) {
#define SYMBOL(name, member) \
    { "cudnn" name, (void **)&library.member }
    const nfi_symbol symbols[] = {
        SYMBOL("GetVersion", version),
        SYMBOL("GetErrorString", describe_status),
        SYMBOL("Create", create),
        SYMBOL("SetStream", set_stream),
        SYMBOL("BackendCreateDescriptor", create_descriptor),
        SYMBOL("BackendDestroyDescriptor", destroy_descriptor),
        SYMBOL("BackendSetAttribute", set_attribute),
        SYMBOL("BackendGetAttribute", get_attribute),
        SYMBOL("BackendFinalize", finalize),
        SYMBOL("BackendExecute", execute),
    };
    return nfi_library_open(path, symbols, NFI_COUNT(symbols), error);
}

static void open_library(void) {
    const char *setting = getenv("NF_CUDNN");
    if (setting && strcmp(setting, "none") == 0) {
        nfi_log(NF_LOG_INFO, "convolutions use im2col and cuBLAS, since NF_CUDNN is none");
        return;
    }
    if (setting && *setting)
        nfi_log(NF_LOG_WARN, "NF_CUDNN is '%s', which is ignored; its only value is none", setting);
    nfi_error error = {0};
    for (int i = 0; i < NFI_COUNT(versions) && !is_open; i++) {
        char soname[32], path[PATH_MAX];
        (void)snprintf(soname, sizeof soname, "libcudnn.so.%d", versions[i].major);
        is_open =
            nfi_library_find(soname, path) && open_parts(i, path, &error) == NF_OK && open_shim(path, &error) == NF_OK;
        if (is_open)
            nfi_log(NF_LOG_INFO, "opened cuDNN %zu from %s", library.version(), path);
    }
    if (!is_open)
        nfi_log(NF_LOG_WARN, "convolutions use im2col and cuBLAS, which is slower than cuDNN: %s",
                error.status ? error.message : "libcudnn.so.9 or .8 was not found; install it, or set LD_LIBRARY_PATH");
}

const nfi_cudnn_library *nfi_cudnn_open(void) {
    pthread_once(&tried, open_library);
    return is_open ? &library : NULL;
}
