#include "reference.h"

#include "common/cli.h"
#include "common/text.h"
#include "llm/files.h"

#include <math.h>

enum { QUERIES = HEADS * HEAD, KEYS = KV_HEADS * HEAD };
enum { ATTENTION_NORM, Q, K, V, O, MLP_NORM, GATE, UP, DOWN, OF_A_LAYER, TOKENS = OF_A_LAYER, NORM, LM_HEAD, KINDS };

/* `in` is 0 for a norm. */
static const struct {
    const char *stem;
    int out, in;
} kinds[KINDS] = {
    [ATTENTION_NORM] = {"input_layernorm", WIDTH, 0},
    [Q] = {"self_attn.q_proj", QUERIES, WIDTH},
    [K] = {"self_attn.k_proj", KEYS, WIDTH},
    [V] = {"self_attn.v_proj", KEYS, WIDTH},
    [O] = {"self_attn.o_proj", WIDTH, QUERIES},
    [MLP_NORM] = {"post_attention_layernorm", WIDTH, 0},
    [GATE] = {"mlp.gate_proj", HIDDEN, WIDTH},
    [UP] = {"mlp.up_proj", HIDDEN, WIDTH},
    [DOWN] = {"mlp.down_proj", WIDTH, HIDDEN},
    [TOKENS] = {"embed_tokens", VOCABULARY, WIDTH},
    [NORM] = {"norm", WIDTH, 0},
    [LM_HEAD] = {"lm_head", VOCABULARY, WIDTH},
};

/* Those that belong to no layer are in layer 0. */
static float weights[LAYERS][KINDS][VOCABULARY * WIDTH];

void reference_init(void) {
    uint64_t state = 1;
    for (int layer = 0; layer < LAYERS; layer++)
        for (int kind = 0; kind < KINDS; kind++)
            for (int i = 0; i < VOCABULARY * WIDTH; i++)
                weights[layer][kind][i] = (float)(floor(random_fraction(&state) * 64 - 32) / 128 + !kinds[kind].in);
}

static nf_tensor *tensor_of(nf_ctx *c, int layer, int kind) {
    const int64_t dims[] = {kinds[kind].out, kinds[kind].in ? kinds[kind].in : 1};
    return nf_from_host(c, NF_F32, dims, kinds[kind].in ? 2 : 1, weights[layer][kind],
                        (size_t)(dims[0] * dims[1]) * sizeof(float));
}

bool reference_save(const char *folder, style s) {
    nf_ctx *c = nf_ctx_new("cpu");
    const char *prefix = s == NEW ? "model." : "", *names[LAYERS * KINDS];
    char text[LAYERS * KINDS][64];
    nf_tensor *tensors[LAYERS * KINDS];
    int count = 0;
    for (int layer = 0; layer < LAYERS; layer++)
        for (int kind = 0; kind < (layer > 0 ? OF_A_LAYER : s == NEW ? LM_HEAD : KINDS); kind++, count++) {
            if (kind < OF_A_LAYER)
                snprintf(text[count], sizeof *text, "%slayers.%d.%s.weight", prefix, layer, kinds[kind].stem);
            else
                snprintf(text[count], sizeof *text, "%s%s.weight", prefix, kinds[kind].stem);
            names[count] = text[count];
            tensors[count] = nf_cast(c, tensor_of(c, layer, kind), s == NEW ? NF_BF16 : NF_F32);
        }
    if (s == OLD) {
        names[count] = "layers.0.self_attn.rotary_emb.inv_freq";
        tensors[count++] = nf_ones(c, NF_F32, NF_DIMS(HEAD / 2));
    }
    const nf_save_opts opts = {.size = sizeof opts, .shard_bytes = s == NEW ? 30000 : 0};
    const file_path path = path_in(folder, s == NEW ? "model.safetensors.index.json" : "model.safetensors");
    nf_save_safetensors(c, path.text, names, tensors, count, &opts);
    const bool ok = healthy(c);
    nf_ctx_free(c);
    return ok;
}

static void normalise(int layer, int kind, const double *x, double *y) {
    double squares = 0;
    for (int i = 0; i < WIDTH; i++)
        squares += x[i] * x[i];
    for (int i = 0; i < WIDTH; i++)
        y[i] = x[i] / sqrt(squares / WIDTH + 1e-3) * weights[layer][kind][i];
}

/* y += weight x */
static void project(int layer, int kind, const double *x, double *y) {
    for (int j = 0; j < kinds[kind].out; j++)
        for (int i = 0; i < kinds[kind].in; i++)
            y[j] += x[i] * weights[layer][kind][j * kinds[kind].in + i];
}

/* With a base of 100 and 32 original positions, pair 0 keeps its speed, 1 and 2 are between, and the rest are slowed.
 */
static double frequency_of(style s, int pair) {
    const double plain = pow(100, -2.0 * pair / HEAD), wavelength = 2 * M_PI / plain;
    const double share = (32 / wavelength - 1) / (4 - 1);
    return s == OLD || wavelength < 8 ? plain : wavelength > 32 ? plain / 8 : share * plain + (1 - share) * plain / 8;
}

static void turn(style s, int at, double *x, int width) {
    for (double *head = x; head < x + width; head += HEAD)
        for (int i = 0; i < HEAD / 2; i++) {
            const double angle = at * frequency_of(s, i), a = head[i], b = head[i + HEAD / 2];
            head[i] = a * cos(angle) - b * sin(angle);
            head[i + HEAD / 2] = b * cos(angle) + a * sin(angle);
        }
}

typedef struct {
    double q[QUERIES], k[KEYS], v[KEYS];
} projections;

static void attend(const projections *p, int at, double *y) {
    for (int head = 0; head < HEADS; head++) {
        const int own = head * HEAD, shared = head / (HEADS / KV_HEADS) * HEAD;
        double total = 0;
        for (int key = 0; key <= at; key++) {
            double score = 0;
            for (int i = 0; i < HEAD; i++)
                score += p[at].q[own + i] * p[key].k[shared + i] / sqrt(HEAD);
            total += exp(score);
            for (int i = 0; i < HEAD; i++)
                y[own + i] += exp(score) * p[key].v[shared + i];
        }
        for (int i = 0; i < HEAD; i++)
            y[own + i] /= total;
    }
}

static void run_block(style s, int layer, projections *p, int at, double *x) {
    double normal[WIDTH], heads[QUERIES] = {0}, gate[HIDDEN] = {0}, up[HIDDEN] = {0};
    normalise(layer, ATTENTION_NORM, x, normal);
    project(layer, Q, normal, p[at].q);
    project(layer, K, normal, p[at].k);
    project(layer, V, normal, p[at].v);
    turn(s, at, p[at].q, QUERIES);
    turn(s, at, p[at].k, KEYS);
    attend(p, at, heads);
    project(layer, O, heads, x);
    normalise(layer, MLP_NORM, x, normal);
    project(layer, GATE, normal, gate);
    project(layer, UP, normal, up);
    for (int i = 0; i < HIDDEN; i++)
        up[i] *= gate[i] / (1 + exp(-gate[i]));
    project(layer, DOWN, up, x);
}

void reference_logits(style s, const int32_t *ids, int count, double (*logits)[VOCABULARY]) {
    projections so_far[LAYERS][POSITIONS] = {0};
    for (int at = 0; at < count; at++) {
        double x[WIDTH], normal[WIDTH];
        for (int i = 0; i < WIDTH; i++)
            x[i] = weights[0][TOKENS][ids[at] * WIDTH + i];
        for (int layer = 0; layer < LAYERS; layer++)
            run_block(s, layer, so_far[layer], at, x);
        normalise(0, NORM, x, normal);
        for (int id = 0; id < VOCABULARY; id++)
            logits[at][id] = 0;
        project(0, s == NEW ? TOKENS : LM_HEAD, normal, logits[at]);
    }
}
