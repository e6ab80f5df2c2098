#include "files.h"

#include "common/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

file_path path_in(const char *folder, const char *name) {
    file_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

/* Grows as it reads, since a pipe has no size. */
static char *read_stream(FILE *file, size_t *size) {
    char *bytes = NULL;
    *size = 0;
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *grown = realloc(bytes, capacity);
        if (!grown)
            break;
        bytes = grown;
        *size += fread(bytes + *size, 1, capacity - *size, file);
        if (ferror(file))
            break;
        if (*size < capacity) {
            bytes[*size] = '\0';
            return bytes;
        }
    }
    free(bytes);
    return NULL;
}

char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    char *bytes = file ? read_stream(file, size) : NULL;
    if (!bytes)
        complain("cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    return bytes;
}

bool write_file(const char *path, const char *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    bool ok = file && fwrite(bytes, 1, size, file) == size;
    if (file && fclose(file) != 0)
        ok = false;
    return ok || complain("cannot write %s: %s", path, strerror(errno));
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

char *read_text(const char *path, size_t *size) {
    static const char mark[] = "\xef\xbb\xbf";
    char *text = read_file(path, size);
    if (!text)
        return NULL;
    if (starts_with(text, mark)) {
        *size -= strlen(mark);
        memmove(text, text + strlen(mark), *size + 1);
    }
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        complain("%s is UTF-16: save it as UTF-8", path);
    else if (starts_with(text, "version https://git-lfs"))
        complain("%s is a Git LFS pointer, and not the file itself: run \"git lfs pull\"", path);
    else
        return text;
    free(text);
    return NULL;
}

json_t *read_json(const char *path, size_t flags) {
    size_t size;
    char *text = read_text(path, &size);
    if (!text)
        return NULL;
    json_error_t problem;
    json_t *root = json_loadb(text, size, flags | JSON_REJECT_DUPLICATES, &problem);
    free(text);
    if (json_is_object(root))
        return root;
    if (root)
        complain("%s holds a JSON array where an object must be", path);
    else
        complain("%s is not valid JSON at line %d, column %d: %s", path, problem.line, problem.column, problem.text);
    json_decref(root);
    return NULL;
}

json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool member_is(const json_t *object, const char *key, const char *word) {
    const char *value = json_string_value(member(object, key));
    return value && strcmp(value, word) == 0;
}

bool copy_if_present(const char *from_folder, const char *to_folder, const char *name) {
    const file_path source = path_in(from_folder, name);
    if (!file_exists(source.text))
        return true;
    size_t size;
    char *bytes = read_file(source.text, &size);
    bool ok = bytes && write_file(path_in(to_folder, name).text, bytes, size);
    free(bytes);
    return ok;
}
