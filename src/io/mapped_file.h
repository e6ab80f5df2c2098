/* A file mapped for reading, and what to say about one that is not what was expected. */
#ifndef NFI_IO_MAPPED_FILE_H
#define NFI_IO_MAPPED_FILE_H

#include "base/error.h"

#include <stdbool.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are copied from files as they are");

/* Zeroed, it is closed. */
typedef struct {
    char *path;
    int descriptor;
    const unsigned char *bytes; /* NULL for an empty file */
    size_t size;
} nfi_mapped_file;

/* Close it whether or not this succeeds. */
nf_status nfi_file_map(nfi_mapped_file *file, const char *path, nfi_error *error);
void nfi_file_unmap(nfi_mapped_file *file);

/* Reading a mapping past the end of a file that has shrunk would raise SIGBUS, so ask before each use. */
nf_status nfi_file_check_whole(const nfi_mapped_file *file, nfi_error *error);

bool nfi_file_starts_with(const nfi_mapped_file *file, const char *prefix);

/* Fails if the file is recognisably something else, such as a Git LFS pointer or a pickle. `expected` is the format. */
nf_status nfi_file_refuse_lookalike(const nfi_mapped_file *file, const char *expected, nfi_error *error);

/* Fails because the file is shorter than `needed`. */
nf_status nfi_file_fail_cut(const nfi_mapped_file *file, uint64_t needed, nfi_error *error);

/* Fails with errno's text, as in "cannot open PATH: No such file or directory". */
nf_status nfi_fail_errno(nfi_error *error, const char *verb, const char *path);

/* The length of a path's folder, with its last slash; 0 if it names none. */
int nfi_folder_length(const char *path);

#endif
