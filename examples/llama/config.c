#include "config.h"

#include "common/cli.h"
#include "llm/settings.h"

#include <inttypes.h>

/* Leaves the default in *value if the key is absent or null. */
static bool read_size_if_given(const settings *s, const char *key, int64_t *value) {
    return !member(s->root, key) || read_whole(s, key, 1, MAX_SIZE, value);
}

static bool read_heads(const settings *s, llama_config *m) {
    if (!read_whole(s, "num_attention_heads", 1, MAX_SIZE, &m->heads))
        return false;
    m->kv_heads = m->heads;
    m->head_size = m->width / m->heads;
    if (!read_size_if_given(s, "num_key_value_heads", &m->kv_heads) ||
        !read_size_if_given(s, "head_dim", &m->head_size))
        return false;
    if (m->heads % m->kv_heads != 0)
        return reject(s, "num_key_value_heads", "a divisor of \"num_attention_heads\"");
    return (m->head_size >= 2 && m->head_size <= MAX_HEAD_SIZE && m->head_size % 2 == 0) ||
           complain("%s gives heads of size %" PRId64 ", which must be even and from 2 to %d", s->path.text,
                    m->head_size, MAX_HEAD_SIZE);
}

static bool read_sizes(const settings *s, llama_config *m) {
    return read_whole(s, "num_hidden_layers", 1, MAX_LAYERS, &m->layers) &&
           read_whole(s, "hidden_size", 1, MAX_SIZE, &m->width) &&
           read_whole(s, "intermediate_size", 1, MAX_SIZE, &m->hidden) &&
           read_whole(s, "vocab_size", 1, MAX_SIZE, &m->vocabulary) &&
           read_whole(s, "max_position_embeddings", 1, MAX_SIZE, &m->positions) && read_heads(s, m);
}

/* The keys that may stand at the top of the file or among RoPE's own. */
static bool read_rope_base(const settings *s, llama_config *m) {
    const json_t *part = member(s->root, "partial_rotary_factor");
    return (!member(s->root, "rope_theta") || read_positive(s, "rope_theta", &m->rope_base)) &&
           (!part || json_number_value(part) == 1 || reject(s, "partial_rotary_factor", "1"));
}

static bool read_rope_scaling(const settings *s, llama_rope_scaling *scaling) {
    const char *key = member(s->root, "rope_type") ? "rope_type" : "type";
    if (!member(s->root, key) || member_is(s->root, key, "default"))
        return true;
    if (member_is(s->root, key, "linear"))
        return read_positive(s, "factor", &scaling->factor);
    if (!member_is(s->root, key, "llama3"))
        return reject(s, key, "default, linear or llama3: other ways to scale RoPE are not implemented");
    return read_positive(s, "factor", &scaling->factor) && read_positive(s, "low_freq_factor", &scaling->low_turns) &&
           read_positive(s, "high_freq_factor", &scaling->high_turns) &&
           read_whole(s, "original_max_position_embeddings", 1, MAX_SIZE, &scaling->positions) &&
           (scaling->high_turns > scaling->low_turns || reject(s, "high_freq_factor", "above \"low_freq_factor\""));
}

/* transformers 5 writes rope_parameters, with the base inside. It too prefers the older key if that is there. */
static bool read_rope(const settings *s, llama_config *m) {
    const char *key = member(s->root, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const settings rope = {s->path, member(s->root, key)};
    if (rope.root && !json_is_object(rope.root))
        return reject(s, key, "an object or null");
    return read_rope_base(s, m) && read_rope_base(&rope, m) && read_rope_scaling(&rope, &m->rope_scaling);
}

/* A sequence that fits in Mistral's sliding window is attended to whole, so the window is taken as the limit. */
static bool read_window(const settings *s, llama_config *m) {
    enum { DEFAULT_WINDOW = 4096 };
    int64_t window = json_object_get(s->root, "sliding_window") ? m->positions : DEFAULT_WINDOW;
    const bool ok = read_size_if_given(s, "sliding_window", &window);
    m->positions = window < m->positions ? window : m->positions;
    return ok;
}

static bool check_off(const settings *s, const char *key) {
    return !member(s->root, key) || json_is_false(member(s->root, key)) || reject(s, key, "false for this program");
}

static bool read_config(const settings *s, llama_config *m) {
    const bool mistral = member_is(s->root, "model_type", "mistral");
    if (!mistral && !member_is(s->root, "model_type", "llama"))
        return reject(s, "model_type", "\"llama\" or \"mistral\" for this program");
    if (member(s->root, "hidden_act") && !member_is(s->root, "hidden_act", "silu"))
        return reject(s, "hidden_act", "\"silu\"");
    return read_sizes(s, m) && read_rope(s, m) && (!mistral || read_window(s, m)) &&
           read_fraction(s, "rms_norm_eps", &m->eps) && read_flag(s, "tie_word_embeddings", &m->tied) &&
           check_off(s, "attention_bias") && check_off(s, "mlp_bias") && check_off(s, "rope_interleaved");
}

bool llama_config_load(llama_config *config, const char *folder) {
    /* The defaults of transformers. */
    *config = (llama_config){.eps = 1e-6, .rope_base = 10000};
    settings s;
    const bool ok = settings_open(&s, folder) && read_config(&s, config);
    json_decref(s.root);
    return ok;
}

/* One token, a list of them, or null. */
static bool read_end_tokens(const settings *s, special_tokens *specials) {
    static const char key[] = "eos_token_id";
    const json_t *list = json_object_get(s->root, key);
    if (!list)
        return true;
    const size_t count = json_is_array(list) ? json_array_size(list) : !json_is_null(list);
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(list) ? json_array_get(list, i) : list;
        if (i == MAX_END_TOKENS || !json_is_integer(id) || json_integer_value(id) < 0)
            return reject(s, key, "a token's id or a short list of them");
        specials->ends[i] = json_integer_value(id);
    }
    specials->end_count = (int)count;
    return true;
}

static bool read_special_tokens(special_tokens *specials, const char *folder, const char *name) {
    settings s = {.path = path_in(folder, name)};
    if (!file_exists(s.path.text))
        return true;
    s.root = read_json(s.path.text, 0);
    const bool ok = s.root && read_token(&s, "bos_token_id", &specials->begin) && read_end_tokens(&s, specials);
    json_decref(s.root);
    return ok;
}

bool llama_special_tokens_load(special_tokens *specials, const char *folder) {
    *specials = (special_tokens){.begin = 1, .ends = {2}, .end_count = 1};
    return read_special_tokens(specials, folder, "config.json") &&
           read_special_tokens(specials, folder, "generation_config.json");
}
