/* A file that takes its path only once it is whole and on the disk. */
#ifndef NFI_IO_NEW_FILE_H
#define NFI_IO_NEW_FILE_H

#include "core/context.h"

/* Each function does nothing on a failed context, and leaves its own failure there. */
typedef struct {
    const char *path;
    int folder, descriptor;
    char temporary[64]; /* its name in the folder meanwhile; empty while it has none */
} nfi_new_file;

nfi_new_file nfi_new_file_begin(nf_ctx *c, const char *path);
void nfi_new_file_write(nf_ctx *c, nfi_new_file *file, const void *bytes, size_t count);

/* The elements in row-major order, fetched from the device a piece at a time. */
void nfi_new_file_write_tensor(nf_ctx *c, nfi_new_file *file, nf_tensor *t);

/* Puts the file in place, or on a failed context discards it. */
nf_status nfi_new_file_end(nf_ctx *c, nfi_new_file *file);

#endif
