/* The small files of a model's folder. Whatever fails says why on stderr. */
#ifndef EXAMPLES_LLM_FILES_H
#define EXAMPLES_LLM_FILES_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

typedef struct {
    char text[PATH_MAX + 1]; /* one that had to be cut is still too long to open */
} file_path;

file_path path_in(const char *folder, const char *name);
bool file_exists(const char *path);

/* The whole file, with a 0 after it, or NULL. The caller frees it. */
char *read_file(const char *path, size_t *size);
bool write_file(const char *path, const char *bytes, size_t size);
bool copy_if_present(const char *from_folder, const char *to_folder, const char *name);

/* read_file for UTF-8: drops a byte order mark, and refuses UTF-16 and a Git LFS pointer. */
char *read_text(const char *path, size_t *size);

/* The file's JSON object, or NULL. flags are Jansson's, for decoding. */
json_t *read_json(const char *path, size_t flags);

/* The member, or NULL if it is absent or null. */
json_t *member(const json_t *object, const char *key);

/* Whether the member is this string. */
bool member_is(const json_t *object, const char *key, const char *word);

#endif
