/* The loader on .npy files and token files. */
#include "support/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOKENS(...) (&(nf_token_file_opts){.size = sizeof(nf_token_file_opts), __VA_ARGS__})
#define ARRAY(type, ...) (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})

enum { NPY_HEADER_BYTES = 128 };

static void write_after(const char *path, const void *header, size_t header_bytes, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    assert_true(file && fwrite(header, 1, header_bytes, file) == header_bytes && fwrite(data, 1, bytes, file) == bytes);
    assert_int_equal(fclose(file), 0);
}

static void write_npy(const char *code, bool fortran, const char *shape, const void *data, size_t bytes) {
    char header[NPY_HEADER_BYTES] = "\x93NUMPY\x01\x00\x76";
    const int length = sprintf(header + 10, "{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }", code,
                               fortran ? "True" : "False", shape);
    memset(header + 10 + length, ' ', sizeof header - 10 - (size_t)length);
    write_after("data", header, sizeof header, data, bytes);
}

static void write_llmc(int32_t magic, int32_t count, const void *data, size_t bytes) {
    write_after("data", (const int32_t[256]){magic, 1, count}, 1024, data, bytes);
}

/* The first batch, of two samples. */
static nf_tensor *first_rows(nf_ctx *c) {
    nf_loader *loader = nf_loader_new(c, 2, NULL);
    nf_tensor *batch = nf_loader_add_npy(c, loader, "data");
    nf_loader_next(c, loader);
    nf_loader_free(loader);
    return batch;
}

static nf_tensor *first_windows(nf_ctx *c, int64_t token_bytes) {
    nf_loader *loader = nf_loader_new(c, 2, NULL);
    nf_tensor *batch = nf_loader_add_tokens(c, loader, "data", 2, TOKENS(.token_bytes = token_bytes, .stride = 1));
    nf_loader_next(c, loader);
    nf_loader_free(loader);
    return batch;
}

static void rows_are_read_however_they_are_stored(void **state) {
    nf_ctx *c = *state;
    write_npy("<i4", true, "3, 2, 2", ARRAY(int32_t, 0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11));
    assert_values(c, first_rows(c), 0, 1, 2, 3, 4, 5, 6, 7);
    write_npy(">f4", false, "2,", ARRAY(uint8_t, 0xbf, 0xc0, 0, 0, 0x40, 0, 0, 0));
    assert_values(c, first_rows(c), -1.5, 2);
    write_npy("|b1", false, "2,", ARRAY(uint8_t, 0, 7));
    assert_values(c, first_rows(c), 0, 1);
    write_npy("<i2", false, "2,", ARRAY(int16_t, -100, 32767));
    assert_values(c, first_rows(c), -100, 32767);
    write_npy("<u4", false, "2,", ARRAY(uint32_t, 1, UINT32_MAX));
    assert_values(c, first_rows(c), 1, UINT32_MAX);

    enum { LONG_ROW = 9000 }; /* more than is converted at a time */
    static uint16_t wide[2 * LONG_ROW];
    for (int i = 0; i < NFI_COUNT(wide); i++)
        wide[i] = (uint16_t)(40000 + i);
    write_npy("<u2", false, "2, 9000", wide, sizeof wide);
    nf_tensor *expected = nf_reshape(c, nf_arange(c, NF_I32, 40000, 40000 + 2 * LONG_ROW, 1), NF_DIMS(2, LONG_ROW));
    assert_same(c, first_rows(c), c, expected, 0);

    write_npy("<u8", false, "2,", ARRAY(uint64_t, 1, UINT64_MAX));
    assert_error(c, first_rows(c), NF_ERR_FORMAT, "does not fit i64");
    write_npy("<f4", false, "3,", ARRAY(float, 1, 2));
    assert_error(c, first_rows(c), NF_ERR_FORMAT, "cut short");
    write_npy("<f4", false, "2,", ARRAY(float, 1, 2, 3));
    assert_error(c, first_rows(c), NF_ERR_FORMAT, "4 bytes after its array");
    write_npy("<f4", false, "", ARRAY(float, 1));
    assert_error(c, first_rows(c), NF_ERR_SHAPE, "[samples, ...]");
}

static void tokens_are_read_however_they_are_stored(void **state) {
    nf_ctx *c = *state;
    write_bytes("data", ARRAY(uint16_t, 640, 50256, 3)); /* starts as a pickle does */
    assert_values(c, first_windows(c, 2), 640, 50256, 50256, 3);
    write_bytes("data", ARRAY(int32_t, -100, 151643, 3));
    assert_values(c, first_windows(c, 4), -100, 151643, 151643, 3);
    write_text("data", "<html\xff");
    assert_values(c, first_windows(c, 1), '<', 'h', 'h', 't');
    write_text("data", "\xc3\xa9!");
    assert_values(c, first_windows(c, 1), 0xc3, 0xa9, 0xa9, '!');
    write_llmc(20240520, 3, ARRAY(uint16_t, 1, 50256, 3));
    assert_values(c, first_windows(c, 2), 1, 50256, 50256, 3);
    write_llmc(20240801, 3, ARRAY(uint32_t, 1, 128000, 3));
    assert_values(c, first_windows(c, 0), 1, 128000, 128000, 3);
    write_npy("<u2", false, "3,", ARRAY(uint16_t, 1, 65535, 3));
    assert_values(c, first_windows(c, 0), 1, 65535, 65535, 3);
    write_npy("<i8", false, "1, 3", ARRAY(int64_t, 1, -100, 3));
    assert_values(c, first_windows(c, 0), 1, -100, -100, 3);
}

static void doubtful_token_files_are_refused(void **state) {
    nf_ctx *c = *state;
    write_bytes("data", ARRAY(uint16_t, 1, 2, 3));
    assert_error(c, first_windows(c, 0), NF_ERR_ARGUMENT, "set token_bytes");
    assert_error(c, first_windows(c, 3), NF_ERR_ARGUMENT, "use 1, 2 or 4");
    assert_error(c, first_windows(c, 4), NF_ERR_FORMAT, "no whole number");
    write_bytes("data", ARRAY(uint16_t, 1));
    assert_error(c, first_windows(c, 2), NF_ERR_SHAPE, "too short");
    write_text("data", "");
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "empty");
    write_text("data", "version https://git-lfs.github.com/spec/v1");
    assert_error(c, first_windows(c, 1), NF_ERR_FORMAT, "Git LFS");
    write_text("data", "PK\x03\x04 and so on");
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "zip");
    write_text("data", "\x28\xb5\x2f\xfd and so on");
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "zstd");
    write_text("data", "\3757zXZ and so on.");
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "xz");
    write_text("data", "PAR1\x15 and so on.");
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "Parquet");
    write_after("data", &(uint64_t){8}, 8, "{\"a\":{}}", 8);
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "safetensors");
    write_npy("<u2", false, "3,", ARRAY(uint16_t, 1, 2, 3, 4));
    assert_error(c, first_windows(c, 0), NF_ERR_FORMAT, "appended");
    write_llmc(20240520, 4, ARRAY(uint16_t, 1, 2, 3));
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "cut short");
    write_llmc(20240520, 2, ARRAY(uint16_t, 1, 2, 3));
    assert_error(c, first_windows(c, 2), NF_ERR_FORMAT, "longer");
    write_npy("<u4", false, "3,", ARRAY(uint32_t, 1, UINT32_MAX, 3));
    assert_error(c, first_windows(c, 2), NF_ERR_DTYPE, "tokens of 4 bytes");
    assert_error(c, first_windows(c, 4), NF_ERR_FORMAT, "does not fit i32");
    write_npy("<f4", false, "3,", ARRAY(float, 1, 2, 3));
    assert_error(c, first_windows(c, 0), NF_ERR_DTYPE, "integers");
    write_npy("<i4", true, "2, 2", ARRAY(int32_t, 1, 2, 3, 4));
    assert_error(c, first_windows(c, 0), NF_ERR_SHAPE, "Fortran");
}

/* The file is sparse. Only its last window is not zeros. */
static void a_file_may_be_larger_than_memory(void **state) {
    nf_ctx *c = *state;
    const off_t size = INT64_C(1) << 40;
    const int descriptor = open("data", O_WRONLY | O_CREAT, 0600);
    assert_int_equal(pwrite(descriptor, ARRAY(uint16_t, 7, 8), size - 4), 4);
    close(descriptor);
    for (int shuffles = 0; shuffles < 2; shuffles++) {
        const nf_loader_opts opts = {.size = sizeof opts, .flags = shuffles ? NF_LOADER_SHUFFLE : 0};
        nf_loader *loader = nf_loader_new(c, 2, &opts);
        nf_tensor *batch = nf_loader_add_tokens(c, loader, "data", 2, TOKENS(.token_bytes = 2));
        assert_int_equal(nf_loader_samples(loader), size / 4);
        nf_loader_seek(c, loader, size / 4 - 2);
        assert_int_equal(nf_loader_next(c, loader), 2);
        assert_values(c, batch, 0, 0, shuffles ? 0 : 7, shuffles ? 0 : 8);
        nf_loader_free(loader);
    }
}

static void cut(void) {
    assert_int_equal(truncate("data", 1), 0);
}

static void overwrite(void) {
    write_text("data", "ABCDEF");
}

static void replace(void) {
    write_text("new", "abcdef");
    assert_int_equal(rename("new", "data"), 0);
}

/* Another device may still get the batch that was read ahead. The working directory has no say in what a path names. */
static void expect_noticed(nf_ctx *c, void (*change)(void), const char *words) {
    write_text("data", "abcdef");
    nf_loader *loader = nf_loader_new(c, 1, NULL);
    nf_tensor *batch = nf_loader_add_tokens(c, loader, "data", 1, TOKENS(.token_bytes = 1));
    assert_true(mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
    write_text("data", "another file");
    nf_loader_next(c, loader);
    assert_true(unlink("data") == 0 && chdir("..") == 0 && rmdir("elsewhere") == 0);
    assert_values(c, batch, 'a');
    change();
    if (nf_loader_next(c, loader) == 1)
        assert_values(c, batch, 'b');
    const int64_t position = nf_loader_position(loader);
    assert_error(c, nf_loader_next(c, loader), NF_ERR_IO, words);
    assert_int_equal(nf_loader_position(loader), position);
    nf_loader_free(loader);
}

static void a_file_that_changes_is_an_error(void **state) {
    nf_ctx *contexts[] = {*state, nf_ctx_new("sim:0")};
    for (int i = 0; i < NFI_COUNT(contexts); i++) {
        expect_noticed(contexts[i], cut, "shrunk");
        expect_noticed(contexts[i], overwrite, "changed");
        expect_noticed(contexts[i], replace, "replaced");
    }
    nf_ctx_free(contexts[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(rows_are_read_however_they_are_stored), FILE_TEST(tokens_are_read_however_they_are_stored),
        FILE_TEST(doubtful_token_files_are_refused),      FILE_TEST(a_file_may_be_larger_than_memory),
        FILE_TEST(a_file_that_changes_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
