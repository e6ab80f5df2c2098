#include "io/input_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { FIRST_BYTES = 4096 };

static const double LONGEST_TICK = 0.02;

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

static double seconds_between(struct timespec first, struct timespec second) {
    return (double)second.tv_sec - (double)first.tv_sec + 1e-9 * (double)(second.tv_nsec - first.tv_nsec);
}

/* File times move in ticks of some milliseconds, so a write in the same tick as the last one would not show. */
static void wait_for_next_tick(struct timespec changed) {
    struct timespec now;
    while (clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0 && seconds_between(now, changed) >= 0 &&
           seconds_between(now, changed) < LONGEST_TICK)
        nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
}

nf_status nfi_file_open(nfi_input_file *file, const char *path, nfi_error *error) {
    *file = (nfi_input_file){.path = strdup(path), .descriptor = -1};
    if (!file->path)
        return nfi_fail(error, NF_ERR_MEMORY, "out of host memory to open %s", path);
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block the open */
    if (file->descriptor < 0 || fstat(file->descriptor, &file->facts) != 0)
        return nfi_fail_errno(error, "open", path);
    if (!S_ISREG(file->facts.st_mode))
        return nfi_fail(error, NF_ERR_IO, "%s is %s; name a regular file", path,
                        S_ISDIR(file->facts.st_mode) ? "a folder" : "a pipe or a device");
    file->size = (size_t)file->facts.st_size;
    wait_for_next_tick(file->facts.st_ctim);
    return nfi_file_extend_head(file, FIRST_BYTES, error);
}

void nfi_file_close(nfi_input_file *file) {
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    free((void *)file->head);
    free(file->path);
    *file = (nfi_input_file){0};
}

bool nfi_file_is_replaced(const nfi_input_file *file) {
    struct stat named;
    return file->path && file->descriptor >= 0 &&
           (stat(file->path, &named) != 0 || named.st_dev != file->facts.st_dev || named.st_ino != file->facts.st_ino);
}

static nf_status fail_changed(const nfi_input_file *file, const char *how, nfi_error *error) {
    return nfi_fail(error, NF_ERR_IO, "%s has %s since it was opened; open it again once it is written", file->path,
                    how);
}

/* A writer such as `cp -p` may put the old mtime back, but no ctime can be. Renaming, linking and chmod move that too,
 * and leave the contents alone. */
static bool is_rewritten(const nfi_input_file *file, const struct stat *now) {
    const struct stat *then = &file->facts;
    if (now->st_size != then->st_size || seconds_between(then->st_mtim, now->st_mtim) != 0)
        return true;
    return seconds_between(then->st_ctim, now->st_ctim) != 0 && now->st_nlink == then->st_nlink &&
           now->st_mode == then->st_mode && now->st_uid == then->st_uid && now->st_gid == then->st_gid &&
           !nfi_file_is_replaced(file);
}

nf_status nfi_file_check_unchanged(const nfi_input_file *file, nfi_error *error) {
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return nfi_fail_errno(error, "read", file->path);
    return is_rewritten(file, &now)
               ? fail_changed(file, now.st_size < file->facts.st_size ? "shrunk" : "changed", error)
               : NF_OK;
}

nf_status nfi_file_read_unchecked(nfi_file_place place, uint64_t skip, void *bytes, size_t count, nfi_error *error) {
    const nfi_input_file *file = place.file;
    for (size_t done = 0; done < count;) {
        const ssize_t got =
            pread(file->descriptor, (char *)bytes + done, count - done, (off_t)(place.offset + skip + done));
        if (got == 0)
            return fail_changed(file, "shrunk", error);
        if (got < 0 && errno != EINTR)
            return nfi_fail_errno(error, "read", file->path);
        done += got > 0 ? (size_t)got : 0;
    }
    return NF_OK;
}

/* A write moves the file's times before its bytes, so the check comes last. */
nf_status nfi_file_read(nfi_file_place place, uint64_t skip, void *bytes, size_t count, nfi_error *error) {
    NFI_TRY(nfi_file_read_unchecked(place, skip, bytes, count, error));
    return nfi_file_check_unchanged(place.file, error);
}

nf_status nfi_file_extend_head(nfi_input_file *file, size_t count, nfi_error *error) {
    count = count < file->size ? count : file->size;
    if (count <= file->head_size)
        return NF_OK;
    unsigned char *head = realloc((void *)file->head, count);
    if (!head)
        return nfi_fail(error, NF_ERR_MEMORY, "out of host memory to read %s", file->path);
    file->head = head;
    NFI_TRY(nfi_file_read((nfi_file_place){file, file->head_size}, 0, head + file->head_size, count - file->head_size,
                          error));
    file->head_size = count;
    return NF_OK;
}

bool nfi_file_starts_with(const nfi_input_file *file, const char *prefix) {
    return file->head_size >= strlen(prefix) && file->head_size > 0 && memcmp(file->head, prefix, strlen(prefix)) == 0;
}

nf_status nfi_file_refuse_lookalike(const nfi_input_file *file, const char *expected, nfi_error *error) {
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
        {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
        {"\3757zXZ", "compressed with xz; unpack it first"},
        {"PAR1\x15", "a Parquet table; save the column that you need as .npy"},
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

nf_status nfi_file_fail_cut(const nfi_input_file *file, uint64_t needed, nfi_error *error) {
    return nfi_fail(error, NF_ERR_FORMAT,
                    "%s is cut short, as by a broken download: it has %zu bytes and needs %" PRIu64 "; fetch it again",
                    file->path, file->size, needed);
}
