/* Reading the steps that a tokenizer.json puts before and after BPE. */
#include "tokenizer_state.h"

#include "common/cli.h"

#include <string.h>

enum { MAX_PATTERN_SIZE = 4096 };

bool refuse_setting(const char *path, const char *what) {
    return complain("%s has %s, which this tokenizer does not implement", path, what);
}

/* A step is either a Sequence, with its list under this key, or a list of one. NULL past the end. */
static const json_t *step_at(const json_t *step, const char *key, size_t index) {
    return member(step, key) ? json_array_get(member(step, key), index) : index == 0 ? step : NULL;
}

/* ---- Patterns ---- */

/* Spells out \s and \S as Unicode's white space, since PCRE2's would take U+180E too. False if there is no room. */
static bool spell_out_spaces(const char *pattern, char *spelled, size_t room) {
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
    bool in_class = false;
    size_t size = 0;
    for (const char *at = pattern; *at && size < room;) {
        const int length = at[0] == '\\' && at[1] ? 2 : 1;
        const char *longer = NULL;
        if (length == 2 && at[1] == 's')
            longer = in_class ? SPACE : "[" SPACE "]";
        if (length == 2 && at[1] == 'S' && !in_class)
            longer = "[^" SPACE "]";
        in_class = *at == '[' || (in_class && *at != ']');
        size += (size_t)snprintf(spelled + size, room - size, "%.*s", longer ? INT_MAX : length, longer ? longer : at);
        at += length;
    }
    return size < room;
#undef SPACE
}

static bool add_pattern(tokenizer *t, const char *path, const char *pattern) {
    char spelled[MAX_PATTERN_SIZE] = "";
    if (t->pattern_count == MAX_PATTERNS || !spell_out_spaces(pattern, spelled, sizeof spelled))
        return refuse_setting(path, "so many pre-tokenizers, or so long a pattern");
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)spelled, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &error, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(error, reason, sizeof reason);
        return complain("%s has the pattern %s, which PCRE2 refuses: %s", path, pattern, (char *)reason);
    }
    (void)pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where there is no JIT, matching is only slower */
    t->patterns[t->pattern_count++] = code;
    return true;
}

bool add_word_pattern(tokenizer *t, const char *path) {
    return add_pattern(t, path, "'(?:[stmd]|re|ve|ll)| ?(?:\\p{L}+|\\p{N}+|[^\\s\\p{L}\\p{N}]+)|\\s+(?!\\S)|\\s+");
}

/* ---- Before BPE ---- */

/* One that comes before ByteLevel in a sequence. */
static bool read_splitter(tokenizer *t, const char *path, const json_t *step) {
    const char *regex = json_string_value(member(member(step, "pattern"), "Regex"));
    if (member_is(step, "type", "Digits"))
        return add_pattern(t, path, json_is_true(member(step, "individual_digits")) ? "\\p{N}" : "\\p{N}+");
    if (member_is(step, "type", "Split") && regex && member_is(step, "behavior", "Isolated"))
        return add_pattern(t, path, regex);
    return refuse_setting(path, "a pre_tokenizer other than Digits or an isolating Split before ByteLevel");
}

static bool read_byte_level(tokenizer *t, const char *path, const json_t *step) {
    t->byte_level = true;
    t->prefix = json_is_true(member(step, "add_prefix_space")) ? PREFIX_EACH : PREFIX_NONE;
    if (t->prefix != PREFIX_NONE && t->pattern_count > 0)
        return refuse_setting(path, "add_prefix_space after another pre_tokenizer");
    return json_is_false(member(step, "use_regex")) || add_word_pattern(t, path);
}

static bool read_metaspace(tokenizer *t, const char *path, const json_t *step) {
    if (!member_is(step, "replacement", SPACE_MARK) || t->pattern_count > 0)
        return refuse_setting(path, "a Metaspace after another pre_tokenizer, or with a mark other than " SPACE_MARK);
    t->prefix = member_is(step, "prepend_scheme", "first") ? PREFIX_FIRST : PREFIX_EACH;
    if (member_is(step, "prepend_scheme", "never") || json_is_false(member(step, "add_prefix_space")))
        t->prefix = PREFIX_NONE;
    return json_is_false(member(step, "split")) || add_pattern(t, path, SPACE_MARK "[^" SPACE_MARK "]*");
}

static bool read_pre_tokenizer(tokenizer *t, const char *path, const json_t *steps) {
    size_t at = 0;
    for (; step_at(steps, "pretokenizers", at + 1); at++)
        if (!read_splitter(t, path, step_at(steps, "pretokenizers", at)))
            return false;
    const json_t *last = step_at(steps, "pretokenizers", at);
    if (member_is(last, "type", "ByteLevel"))
        return read_byte_level(t, path, last);
    if (member_is(last, "type", "Metaspace"))
        return read_metaspace(t, path, last);
    return refuse_setting(path, "a pre_tokenizer that does not end in ByteLevel or Metaspace");
}

/* Llama 2's file marks its spaces with a normalizer, and has no pre_tokenizer. */
static bool read_normalizer(tokenizer *t, const char *path, const json_t *steps, const json_t *pre_tokenizer) {
    const json_t *first = step_at(steps, "normalizers", 0);
    const bool prepends = member_is(first, "type", "Prepend") && member_is(first, "prepend", SPACE_MARK);
    const json_t *replace = step_at(steps, "normalizers", prepends);
    t->prefix = prepends ? PREFIX_FORCED : PREFIX_NONE;
    if (!member_is(replace, "type", "Replace") || !member_is(member(replace, "pattern"), "String", " ") ||
        !member_is(replace, "content", SPACE_MARK) || step_at(steps, "normalizers", prepends + 1))
        return refuse_setting(path, "a normalizer that does more than mark spaces with " SPACE_MARK);
    return !pre_tokenizer || refuse_setting(path, "both a normalizer and a pre_tokenizer");
}

/* ---- After BPE ---- */

static bool add_to_template(tokenizer *t, const char *path, int32_t id) {
    if (t->template_count == MAX_TEMPLATE)
        return refuse_setting(path, "so long a template");
    t->template[t->template_count++] = id;
    return true;
}

static bool add_special_to_template(tokenizer *t, const char *path, const json_t *specials, const char *name) {
    const json_t *ids = name ? member(member(specials, name), "ids") : NULL, *only = json_array_get(ids, 0);
    const double id = json_array_size(ids) == 1 && json_is_number(only) ? json_number_value(only) : -1;
    if (id < 0 || id > INT32_MAX)
        return complain("%s does not give one id to its template's token \"%s\"", path, name ? name : "");
    return add_to_template(t, path, (int32_t)id);
}

static bool read_template(tokenizer *t, const char *path, const json_t *step) {
    const json_t *items = member(step, "single");
    if (t->template_count > 1 || json_array_size(items) == 0)
        return refuse_setting(path, "an empty template, or two templates");
    t->template_count = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const char *name = json_string_value(member(member(item, "SpecialToken"), "id"));
        ok = member(item, "Sequence") ? add_to_template(t, path, THE_TEXT)
                                      : add_special_to_template(t, path, member(step, "special_tokens"), name);
    }
    return ok;
}

/* A ByteLevel step here changes only offsets. */
static bool read_post_processor(tokenizer *t, const char *path, const json_t *steps) {
    bool ok = true;
    const json_t *step;
    for (size_t i = 0; ok && (step = step_at(steps, "processors", i)); i++)
        if (member_is(step, "type", "TemplateProcessing"))
            ok = read_template(t, path, step);
        else if (!member_is(step, "type", "ByteLevel"))
            ok = refuse_setting(path, "a post_processor other than ByteLevel or TemplateProcessing");
    return ok;
}

bool read_steps(tokenizer *t, const char *path, const json_t *root) {
    const json_t *normalizer = member(root, "normalizer"), *pre_tokenizer = member(root, "pre_tokenizer");
    return (normalizer ? read_normalizer(t, path, normalizer, pre_tokenizer)
                       : read_pre_tokenizer(t, path, pre_tokenizer)) &&
           read_post_processor(t, path, member(root, "post_processor"));
}
