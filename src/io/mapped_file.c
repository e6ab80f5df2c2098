#include "io/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

nf_status nfi_fail_errno(nfi_error *error, const char *verb, const char *path) {
    char buffer[128];
    const int code = errno;
    return nfi_fail(error, code == ENOMEM ? NF_ERR_MEMORY : NF_ERR_IO, "cannot %s %s: %s", verb, path,
                    strerror_r(code, buffer, sizeof buffer));
}

int nfi_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

nf_status nfi_file_map(nfi_mapped_file *file, const char *path, nfi_error *error) {
    *file = (nfi_mapped_file){.path = strdup(path), .descriptor = -1};
    if (file->path)
        file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block the open */
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return nfi_fail_errno(error, "open", path);
    if (!S_ISREG(facts.st_mode))
        return nfi_fail(error, NF_ERR_IO, "%s is %s; name a regular file", path,
                        S_ISDIR(facts.st_mode) ? "a folder" : "a pipe or a device");
    if (facts.st_size == 0)
        return NF_OK;
    const void *bytes = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (bytes == MAP_FAILED)
        return nfi_fail_errno(error, "map", path);
    file->bytes = bytes;
    file->size = (size_t)facts.st_size;
    return NF_OK;
}

void nfi_file_unmap(nfi_mapped_file *file) {
    if (file->bytes)
        munmap((void *)file->bytes, file->size);
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    free(file->path);
    *file = (nfi_mapped_file){0};
}

nf_status nfi_file_check_whole(const nfi_mapped_file *file, nfi_error *error) {
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return nfi_fail_errno(error, "read", file->path);
    if ((size_t)facts.st_size < file->size)
        return nfi_fail(error, NF_ERR_IO, "%s has shrunk since it was opened; open it again", file->path);
    return NF_OK;
}

bool nfi_file_starts_with(const nfi_mapped_file *file, const char *prefix) {
    return file->size >= strlen(prefix) && file->size > 0 && memcmp(file->bytes, prefix, strlen(prefix)) == 0;
}

nf_status nfi_file_refuse_lookalike(const nfi_mapped_file *file, const char *expected, nfi_error *error) {
    static const char pickle[] = "a Python pickle, which can run code and is never loaded; save it as safetensors";
    static const char page[] = "a web page; download the file itself, signing in first if the site asks";
    static const struct {
        const char *prefix, *what;
    } lookalikes[] = {
        {"version https://git-lfs", "a Git LFS pointer; fetch its contents with `git lfs pull`"},
        {"PK\x03\x04", "a zip archive: a PyTorch pickle (save it as safetensors) or a .npz (unzip it)"},
        {"\x80\x02", pickle},
        {"\x80\x03", pickle},
        {"\x80\x04", pickle},
        {"\x80\x05", pickle},
        {"<!DOCTYPE", page},
        {"<!doctype", page},
        {"<html", page},
        {"\x1f\x8b\x08", "compressed with gzip; unpack it first"},
        {"GGUF", "a GGUF file; use the model's safetensors"},
        {"\x89HDF", "an HDF5 file; use the model's safetensors"},
        {"\x93NUMPY", "a .npy file; read it with nf_load_npy"},
    };
    if (file->size == 0)
        return nfi_fail(error, NF_ERR_FORMAT, "%s is empty, as after a failed download; fetch it again", file->path);
    for (int i = 0; i < NFI_COUNT(lookalikes); i++)
        if (nfi_file_starts_with(file, lookalikes[i].prefix))
            return nfi_fail(error, NF_ERR_FORMAT, "%s is not %s but %s", file->path, expected, lookalikes[i].what);
    return NF_OK;
}

nf_status nfi_file_fail_cut(const nfi_mapped_file *file, uint64_t needed, nfi_error *error) {
    return nfi_fail(error, NF_ERR_FORMAT,
                    "%s is cut short, as by a broken download: it has %zu bytes and needs %" PRIu64 "; fetch it again",
                    file->path, file->size, needed);
}
