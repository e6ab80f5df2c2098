#include "settings.h"

#include "common/cli.h"

#include <math.h>
#include <stdlib.h>

bool settings_open(settings *s, const char *folder) {
    *s = (settings){.path = path_in(folder, "config.json")};
    if (!file_exists(s->path.text))
        return complain("there is no %s: --model takes the folder of a downloaded model", s->path.text);
    s->root = read_json(s->path.text, 0);
    if (member(s->root, "quantization_config"))
        return complain("%s describes a quantised model, and this program needs float weights", s->path.text);
    return s->root != NULL;
}

bool reject(const settings *s, const char *key, const char *wanted) {
    const json_t *value = json_object_get(s->root, key);
    char *shown = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) : NULL;
    complain("%s: \"%s\" is %.80s, and must be %s", s->path.text, key, shown ? shown : "missing", wanted);
    free(shown);
    return false;
}

bool read_whole(const settings *s, const char *key, int low, int high, int64_t *value) {
    const json_t *given = member(s->root, key);
    const double number = json_number_value(given);
    if (json_is_number(given) && number >= low && number <= high && number == floor(number)) {
        *value = (int64_t)number;
        return true;
    }
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number from %d to %d", low, high);
    return reject(s, key, wanted);
}

bool read_positive(const settings *s, const char *key, double *value) {
    *value = json_number_value(member(s->root, key));
    return *value > 0 || reject(s, key, "a number above 0");
}

bool read_fraction(const settings *s, const char *key, double *value) {
    const json_t *given = json_object_get(s->root, key);
    if (!given)
        return true;
    *value = json_number_value(given);
    return (json_is_number(given) && *value >= 0 && *value < 1) || reject(s, key, "a number from 0 to below 1");
}

bool read_flag(const settings *s, const char *key, bool *value) {
    const json_t *given = json_object_get(s->root, key);
    if (!given)
        return true;
    *value = json_is_true(given);
    return json_is_boolean(given) || reject(s, key, "true or false");
}

bool read_token(const settings *s, const char *key, int64_t *value) {
    if (json_is_null(json_object_get(s->root, key)))
        *value = -1;
    return !member(s->root, key) || read_whole(s, key, 0, MAX_SIZE, value);
}
