/* Reading a model's config.json. Each reader says what is wrong on stderr and returns false. */
#ifndef EXAMPLES_LLM_SETTINGS_H
#define EXAMPLES_LLM_SETTINGS_H

#include "files.h"

#include <stdint.h>

enum { MAX_LAYERS = 1024, MAX_SIZE = 1 << 24, MAX_HEAD_SIZE = 256 };

typedef struct {
    file_path path;
    json_t *root; /* the file's object, or one inside it */
} settings;

/* Also refuses a quantised model. The caller gives s->root to json_decref either way. */
bool settings_open(settings *s, const char *folder);

/* Complains that the key's value is not what is wanted. */
bool reject(const settings *s, const char *key, const char *wanted);

bool read_whole(const settings *s, const char *key, int low, int high, int64_t *value);
bool read_positive(const settings *s, const char *key, double *value);

/* These leave the default in *value if the key is absent. A token that is null becomes -1. */
bool read_fraction(const settings *s, const char *key, double *value);
bool read_flag(const settings *s, const char *key, bool *value);
bool read_token(const settings *s, const char *key, int64_t *value);

#endif
