#include "support/files.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char home[PATH_MAX], folder[PATH_MAX];

int open_context_in_folder(void **state) {
    char name[] = "files-XXXXXX";
    return !getcwd(home, sizeof home) || !mkdtemp(name) || !realpath(name, folder) || chdir(folder) ||
           open_context(state);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int close_context_and_folder(void **state) {
    const bool failed = chdir(home) || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return close_context(state) || failed;
}

static void put_bytes(const char *path, const char *mode, const void *bytes, size_t count) {
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    assert_int_equal(count ? fwrite(bytes, 1, count, file) : 0, count);
    assert_int_equal(fclose(file), 0);
}

void write_bytes(const char *path, const void *bytes, size_t count) {
    put_bytes(path, "wb", bytes, count);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

void write_safetensors(const char *path, const char *header, const void *data, size_t count) {
    const uint64_t length = strlen(header);
    write_bytes(path, &length, sizeof length);
    put_bytes(path, "ab", header, length);
    put_bytes(path, "ab", data, count);
}

int count_entries(void) {
    DIR *listing = opendir(".");
    int count = -2; /* . and .. */
    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return count;
}
