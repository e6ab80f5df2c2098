#include "data/sample_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* llm.c's header is 256 i32 values, of which the first three are a magic number, a version and the count of tokens. */
enum { LLMC_HEADER_BYTES = 1024, LLMC_MAGIC_U16 = 20240520, LLMC_MAGIC_U32 = 20240801 };

nf_status nfi_sample_file_open(nfi_sample_file *f, const char *path, nfi_error *error) {
    *f = (nfi_sample_file){0};
    NFI_TRY(nfi_file_open(&f->file, path, error));
    char *folder = path[0] == '/' ? strdup("") : getcwd(NULL, 0);
    if (!folder || asprintf(&f->full_path, "%s/%s", folder, path) < 0)
        f->full_path = NULL;
    free(folder);
    return f->full_path ? NF_OK : nfi_fail_errno(error, "open", path);
}

void nfi_sample_file_close(nfi_sample_file *f) {
    nfi_file_close(&f->file);
    free(f->full_path);
    f->full_path = NULL;
}

static nf_status read_npy_header(nfi_sample_file *f, nfi_npy_header *header, nfi_error *error) {
    NFI_TRY(nfi_npy_header_parse_widening(&f->file, header, error));
    const size_t rest = f->file.size - header->data_offset - header->data_bytes;
    if (rest > 0)
        return nfi_fail(error, NF_ERR_FORMAT,
                        "%s has %zu bytes after its array, as when more were appended to the file; save all the "
                        "samples as one array",
                        f->file.path, rest);
    f->data_offset = header->data_offset;
    f->element = header->element;
    return NF_OK;
}

nf_status nfi_sample_file_find_rows(nfi_sample_file *f, nfi_error *error) {
    nfi_npy_header header;
    NFI_TRY(read_npy_header(f, &header, error));
    const nfi_view *shape = &header.shape;
    if (shape->ndim == 0 || header.data_bytes == 0)
        return nfi_fail(error, NF_ERR_SHAPE, "%s has the shape %s; a loader needs [samples, ...] with no empty axis",
                        f->file.path, NFI_SHAPE(shape));
    f->samples = nfi_view_dense(NULL, shape->dtype, shape->dims, shape->ndim);
    for (int i = 0; header.fortran_order && i < shape->ndim; i++)
        f->samples.strides[i] = i == 0 ? 1 : f->samples.strides[i - 1] * shape->dims[i - 1];
    return NF_OK;
}

static nf_status count_npy_tokens(nfi_sample_file *f, int64_t *count, nfi_error *error) {
    nfi_npy_header header;
    NFI_TRY(read_npy_header(f, &header, error));
    const nf_dtype dtype = header.shape.dtype;
    if (dtype != NF_U8 && dtype != NF_I8 && dtype != NF_I32 && dtype != NF_I64)
        return nfi_fail(error, NF_ERR_DTYPE, "%s holds %s; tokens must be integers", f->file.path,
                        nf_dtype_name(dtype));
    *count = (int64_t)header.data_bytes / f->element.bytes;
    for (int i = 0; header.fortran_order && i < header.shape.ndim; i++)
        if (*count > 0 && header.shape.dims[i] != 1 && header.shape.dims[i] != *count)
            return nfi_fail(error, NF_ERR_SHAPE, "%s is %s in Fortran order; save its tokens in a row, with ravel()",
                            f->file.path, NFI_SHAPE(&header.shape));
    return NF_OK;
}

static int32_t header_word(const nfi_input_file *file, size_t index) {
    int32_t word = 0;
    if (file->head_size >= (index + 1) * sizeof word)
        memcpy(&word, file->head + index * sizeof word, sizeof word);
    return word;
}

static nf_status count_llmc_tokens(nfi_sample_file *f, int64_t *count, nfi_error *error) {
    const nfi_input_file *file = &f->file;
    f->data_offset = LLMC_HEADER_BYTES;
    f->element = (nfi_npy_element){.bytes = header_word(file, 0) == LLMC_MAGIC_U16 ? 2 : 4, .is_unsigned = true};
    *count = (uint32_t)header_word(file, 2);
    const uint64_t needed = LLMC_HEADER_BYTES + (uint64_t)(*count * f->element.bytes);
    if (needed > file->size)
        return nfi_file_fail_cut(file, needed, error);
    if (needed < file->size)
        return nfi_fail(error, NF_ERR_FORMAT, "%s is damaged: it is longer than the %" PRId64 " tokens of its header",
                        file->path, *count);
    return NF_OK;
}

/* Bare tokens may start with anything. So a pickle is only known by three bytes, and a text may be a web page. */
static bool may_be_another_format(const nfi_input_file *file, int token_bytes) {
    if (nfi_file_starts_with(file, "\x80"))
        return nfi_file_starts_with(file, "\x80\x04\x95") || nfi_file_starts_with(file, "\x80\x05\x95");
    return token_bytes != 1 || !(nfi_file_starts_with(file, "<") || nfi_file_starts_with(file, "GGUF"));
}

/* The length of a header that fits in the file, and then its first key. */
static bool is_safetensors(const nfi_input_file *file) {
    return file->head_size >= 10 && header_word(file, 1) == 0 && (uint32_t)header_word(file, 0) <= file->size - 8 &&
           memcmp(file->head + 8, "{\"", 2) == 0;
}

static nf_status count_bare_tokens(nfi_sample_file *f, int token_bytes, int64_t *count, nfi_error *error) {
    const nfi_input_file *file = &f->file;
    if (may_be_another_format(file, token_bytes))
        NFI_TRY(nfi_file_refuse_lookalike(file, "a token file", error));
    if (is_safetensors(file))
        return nfi_fail(error, NF_ERR_FORMAT, "%s is not a token file but safetensors; save its tokens as .npy",
                        file->path);
    if (token_bytes == 0)
        return nfi_fail(error, NF_ERR_ARGUMENT,
                        "%s has no header that gives the size of its tokens; set token_bytes to 2 for uint16, to 4 for "
                        "uint32 or int32, or to 1 for bytes",
                        file->path);
    if (file->size % (size_t)token_bytes != 0)
        return nfi_fail(error, NF_ERR_FORMAT,
                        "%s has %zu bytes, which is no whole number of %d-byte tokens; it is cut short, or token_bytes "
                        "is wrong",
                        file->path, file->size, token_bytes);
    f->element = (nfi_npy_element){.bytes = token_bytes, .is_unsigned = token_bytes < 4};
    *count = (int64_t)file->size / token_bytes;
    return NF_OK;
}

static nf_status count_tokens(nfi_sample_file *f, int token_bytes, int64_t *count, nfi_error *error) {
    if (nfi_file_starts_with(&f->file, "\x93NUMPY"))
        return count_npy_tokens(f, count, error);
    if (header_word(&f->file, 0) == LLMC_MAGIC_U16 || header_word(&f->file, 0) == LLMC_MAGIC_U32)
        return count_llmc_tokens(f, count, error);
    return count_bare_tokens(f, token_bytes, count, error);
}

nf_status nfi_sample_file_find_windows(nfi_sample_file *f, int token_bytes, int64_t length, int64_t stride,
                                       nfi_error *error) {
    int64_t count = 0;
    const char *path = f->file.path;
    NFI_TRY(count_tokens(f, token_bytes, &count, error));
    if (token_bytes != 0 && token_bytes != f->element.bytes)
        return nfi_fail(error, NF_ERR_DTYPE, "%s has tokens of %d bytes, by its header, but token_bytes is %d", path,
                        f->element.bytes, token_bytes);
    if (count < length)
        return nfi_fail(error, NF_ERR_SHAPE, "%s is too short: it has %" PRId64 " tokens, and a window needs %" PRId64,
                        path, count, length);
    f->samples =
        (nfi_view){.dtype = NF_I32, .ndim = 2, .dims = {(count - length) / stride + 1, length}, .strides = {stride, 1}};
    return NF_OK;
}
