/* What a graph takes, on which conditions, and what it gives. */
#include "import/reader/mutation.h"

#include <stdlib.h>
#include <string.h>

/* An argument of `forward`, as flattened. Those that export made constants have no port. */
typedef struct {
    const char *path, *placeholder;
    nfi_port *port;
    nfi_variable *variable;
    nfi_value constant;
} argument;

typedef struct {
    nfi_reader *r;
    nfi_graph_reader g;
    const json_t *input_specs, *output_specs;
    argument *arguments;
    size_t argument_count;
    nfi_variable **stored; /* by the first place of each */
} signature;

static bool is(const char *tag, const char *word) {
    return strcmp(tag, word) == 0;
}

static size_t count_specs(const json_t *specs, const char *tag, const char *other_tag) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(specs); i++)
        count += json_object_get(json_array_get(specs, i), tag) || json_object_get(json_array_get(specs, i), other_tag);
    return count;
}

static void note_unsupported(nfi_reader *r, const char *what, const char *text) {
    nfi_reader_note(r, nfi_pool_format(&r->program->pool, r->error, "%s \"%.200s\"", what, text), false);
}

static const nfi_tensor_type *number_type(nfi_value_kind kind) {
    static const nfi_tensor_type whole = {.example.dtype = NF_I64}, real = {.example.dtype = NF_F64},
                                 truth = {.example.dtype = NF_BOOL};
    return kind == NFI_VALUE_INT ? &whole : kind == NFI_VALUE_FLOAT ? &real : &truth;
}

/* ---- Inputs ---- */

/* The first of the stored tensors that are one with that which a parameter's, buffer's or constant's spec names. */
static nfi_stored *stored_of(const signature *s, const json_t *spec) {
    const char *key = json_object_get(spec, "parameter_name") ? "parameter_name"
                      : json_object_get(spec, "buffer_name")  ? "buffer_name"
                                                              : "tensor_constant_name";
    const char *name = nfi_reader_string(s->r, spec, key);
    const nfi_stored *t = nfi_reader_ok(s->r) ? nfi_table_find(&s->r->stored, name) : NULL;
    return t ? &s->r->program->stored[t->first] : nfi_reader_fail(s->r, "it lacks the tensor \"%.200s\"", name);
}

static void read_stored_input(signature *s, const json_t *spec, const json_t *placeholder) {
    nfi_stored *t = stored_of(s, spec);
    nfi_slot *slot = nfi_graph_slot(s->r, &s->g, placeholder);
    if (!t || !slot)
        return;
    if (!slot->type || (s->r->program->is_supported && !nfi_view_same_shape(&slot->type->example, &t->layout))) {
        nfi_reader_fail(s->r, "\"%.200s\" has another shape than the graph takes", t->name);
        return;
    }
    if (!t->slot) {
        t->slot = slot;
        slot->stored = t->first;
        s->stored[t->first] = nfi_variable_new(s->r, slot);
    }
    nfi_graph_define(s->r, &s->g, nfi_argument_name(placeholder, NULL), s->stored[t->first]);
}

static void read_argument(signature *s, argument *a, const json_t *placeholder) {
    nfi_reader *r = s->r;
    nfi_value_kind kind;
    a->placeholder = nfi_argument_name(placeholder, &kind);
    if (!a->placeholder) {
        a->constant = nfi_read_operand(r, &s->g, placeholder).constant;
        return;
    }
    nfi_slot *slot = nfi_graph_slot(r, &s->g, placeholder);
    if (!slot)
        return;
    nfi_port *port = a->port = &r->program->inputs[r->program->input_count++];
    *port = (nfi_port){.name = a->path,
                       .type = slot->type ? slot->type : number_type(kind),
                       .kind = kind,
                       .value.slot = slot,
                       .number.fixed = -1,
                       .first_symbol = r->symbols.count};
    r->symbols.count += NF_MAX_DIMS;
    r->program->needs_host |= kind != NFI_VALUE_TENSOR;
    if (kind == NFI_VALUE_INT)
        port->number = nfi_read_size(r, json_object_get(json_object_get(s->g.json, "sym_int_values"), a->placeholder));
    for (int i = 0; i < port->type->example.ndim; i++)
        if (port->type->sizes[i].fixed < 0 && !port->type->sizes[i].formula)
            note_unsupported(r, "the formula of a size of", a->path);
    a->variable = nfi_variable_new(r, slot);
    nfi_graph_define(r, &s->g, a->placeholder, a->variable);
}

static void read_inputs(signature *s) {
    nfi_reader *r = s->r;
    const json_t *placeholders = nfi_reader_array(r, s->g.json, "inputs");
    if (json_array_size(placeholders) != json_array_size(s->input_specs))
        nfi_reader_fail(r, "its signature does not list the graph's inputs");
    const size_t count = count_specs(s->input_specs, "user_input", "constant_input");
    const char **paths = nfi_read_paths(r, true, count);
    s->arguments = nfi_reader_alloc(r, count, sizeof *s->arguments);
    s->stored = nfi_reader_alloc(r, (size_t)r->program->stored_count, sizeof(nfi_variable *));
    r->program->inputs = nfi_reader_alloc(r, count, sizeof(nfi_port));
    for (size_t i = 0; i < json_array_size(placeholders) && nfi_reader_ok(r); i++) {
        const json_t *spec = NULL, *placeholder = json_array_get(placeholders, i);
        const char *tag = nfi_union_tag(json_array_get(s->input_specs, i), &spec);
        if (is(tag, "user_input") || is(tag, "constant_input")) {
            s->arguments[s->argument_count].path = paths[s->argument_count];
            read_argument(s, &s->arguments[s->argument_count++], placeholder);
        } else if (is(tag, "parameter") || is(tag, "buffer") || is(tag, "tensor_constant")) {
            read_stored_input(s, spec, placeholder);
        } else {
            note_unsupported(r, "an input of the kind", tag);
        }
    }
}

/* ---- Conditions ---- */

/* A guard's args[0] is the argument args_0. */
static bool same_words(const char *a, const char *b) {
    for (; *a && (*a == *b || (strchr("._", *a) && *b && strchr("._", *b))); a++)
        b++;
    return !*a && !*b;
}

static const argument *find_argument(const signature *s, const char *path) {
    static const char flat[] = "flat_args.";
    const argument *all = s->arguments, *end = all + s->argument_count;
    for (const argument *a = all; a < end; a++)
        if (is(path, a->path))
            return a;
    if (strncmp(path, flat, strlen(flat)) == 0 && strtoull(path + strlen(flat), NULL, 10) < s->argument_count)
        return all + strtoull(path + strlen(flat), NULL, 10);
    for (const argument *a = all; a < end; a++)
        if (same_words(path, a->path) || (a->placeholder && same_words(path, a->placeholder)))
            return a;
    const char *key = strchr(path, '.'); /* within **kwargs */
    for (const argument *a = all; key && a < end; a++)
        if (is(key + 1, a->path))
            return a;
    return NULL;
}

static const nfi_formula *input_formula(void *user, const char *path, int64_t axis) {
    const signature *s = user;
    const argument *a = find_argument(s, path);
    if (!a)
        return NULL;
    if (!a->port)
        return axis < 0 && nfi_is_number(a->constant) ? nfi_formula_leaf(&s->r->symbols, -1, a->constant) : NULL;
    if ((a->port->kind == NFI_VALUE_TENSOR) != (axis >= 0) || axis >= a->port->type->example.ndim)
        return NULL;
    return nfi_formula_leaf(&s->r->symbols, a->port->first_symbol + (axis < 0 ? 0 : (int)axis), (nfi_value){0});
}

static void add_condition(nfi_reader *r, const char *text, bool is_range) {
    nfi_condition *condition = nfi_reader_alloc(r, 1, sizeof *condition);
    if (!condition)
        return;
    const nfi_formula *formula = nfi_formula_parse(&r->symbols, text);
    if (!formula) {
        note_unsupported(r, "the guard", text);
        return;
    }
    *condition = (nfi_condition){nfi_reader_copy(r, text), formula, is_range, r->program->conditions};
    r->program->conditions = condition;
}

static void add_bound(nfi_reader *r, const char *size, const char *relation, const json_t *bound) {
    add_condition(
        r, nfi_pool_format(&r->program->pool, r->error, "%s %s %lld", size, relation, json_integer_value(bound)), true);
}

/* Conditions are listed from the last to the first, so that ranges are checked before guards. */
static void read_conditions(signature *s) {
    nfi_reader *r = s->r;
    r->symbols.input = input_formula;
    r->symbols.user = s;
    const json_t *guards = json_object_get(r->package->model, "guards_code");
    for (size_t i = json_array_size(guards); i-- > 0;) {
        const char *text = json_string_value(json_array_get(guards, i));
        if (!text)
            nfi_reader_fail(r, "a guard is no string");
        else if (!strstr(text, ".stride()") && !strstr(text, ".storage_offset()")) /* our ops take any strides */
            add_condition(r, text, false);
    }
    r->symbols.input = NULL;
    r->symbols.user = NULL;

    const char *size = NULL;
    json_t *range = NULL, *ranges = json_object_get(r->package->model, "range_constraints");
    json_object_foreach(ranges, size, range) {
        const json_t *low = json_object_get(range, "min_val"), *high = json_object_get(range, "max_val");
        if (json_integer_value(low) > 2) /* tracing assumes 2 of any size, and PyTorch then runs 0 and 1 too */
            add_bound(r, size, ">=", low);
        if (json_is_integer(high))
            add_bound(r, size, "<=", high);
    }
}

/* ---- Outputs ---- */

static nfi_slot *kept(nfi_slot *slot) {
    if (slot)
        slot->is_kept = true;
    return slot;
}

/* What in-place ops have left in an input, or NULL. */
static nfi_slot *written_to(nfi_reader *r, nfi_variable *variable, const nfi_slot *first) {
    nfi_variable_check_kept(r, variable);
    nfi_slot *last = variable ? nfi_variable_value(r, variable) : NULL;
    return last == first ? NULL : kept(last);
}

/* None and strings are left out. */
static void read_result(signature *s, const json_t *result, const char *path) {
    nfi_port port = {.name = path, .value = nfi_read_operand(s->r, &s->g, result)};
    if (!nfi_argument_name(result, &port.kind))
        port.kind = port.value.constant.kind;
    if (port.kind == NFI_VALUE_LIST)
        note_unsupported(s->r, "a list as the output", path);
    const nfi_slot *slot = kept(port.value.slot);
    if (!nfi_reader_ok(s->r) || (!slot && !nfi_is_number(port.value.constant)))
        return;
    port.type = slot && slot->type ? slot->type : number_type(port.kind);
    s->r->program->outputs[s->r->program->output_count++] = port;
}

/* After run_decompositions, a graph returns the new value of whatever the model writes to. */
static void read_mutation(signature *s, const json_t *spec, const json_t *result) {
    nfi_slot *value = kept(nfi_read_operand(s->r, &s->g, result).slot), **target = NULL;
    const char *input = json_string_value(json_object_get(spec, "user_input_name"));
    nfi_stored *t = input ? NULL : stored_of(s, spec);
    if (t)
        target = &t->written;
    for (size_t i = 0; input && i < s->argument_count; i++)
        if (s->arguments[i].port && s->arguments[i].port->kind == NFI_VALUE_TENSOR &&
            is(s->arguments[i].placeholder, input))
            target = &s->arguments[i].port->written;
    if (target && value && value->type)
        *target = value;
    else
        nfi_reader_fail(s->r, "a mutation has no tensor to write, or none to write to");
}

/* run_decompositions drops a last copy_ into a stored tensor, and gives its source to all that read the tensor after
 * it. Where the copy would broadcast or convert, nothing tells those from the source's own readers. */
static void check_dropped_copy(signature *s, const json_t *spec, const json_t *result) {
    nfi_reader *r = s->r;
    const nfi_stored *t = json_object_get(spec, "user_input_name") ? NULL : stored_of(s, spec);
    const nfi_variable *source = t ? nfi_graph_variable(r, &s->g, nfi_argument_name(result, NULL)) : NULL;
    if (!source || nfi_variable_reads(source) == 1)
        return;
    const nfi_view *value = &t->written->type->example;
    if (value->dtype == t->layout.dtype && nfi_view_same_shape(value, &t->layout))
        return;
    note_unsupported(r, "the copy_ that run_decompositions() dropped, which broadcasts or converts into", t->name);
    r->program->remedy = "save the result of export as it is";
}

static bool is_mutation(const char *tag) {
    return is(tag, "buffer_mutation") || is(tag, "parameter_mutation") || is(tag, "user_input_mutation");
}

static void read_outputs(signature *s) {
    nfi_reader *r = s->r;
    nfi_program *p = r->program;
    for (int i = 0; i < p->stored_count && nfi_reader_ok(r); i++)
        p->stored[i].written = written_to(r, s->stored[i], p->stored[i].slot);
    for (size_t i = 0; i < s->argument_count; i++)
        if (s->arguments[i].port)
            s->arguments[i].port->written = written_to(r, s->arguments[i].variable, s->arguments[i].port->value.slot);

    const json_t *results = nfi_reader_array(r, s->g.json, "outputs");
    if (json_array_size(results) != json_array_size(s->output_specs))
        nfi_reader_fail(r, "its signature does not list the graph's outputs");
    const size_t count = count_specs(s->output_specs, "user_output", "loss_output");
    const char **paths = nfi_read_paths(r, false, count);
    p->outputs = nfi_reader_alloc(r, count, sizeof(nfi_port));
    for (size_t i = 0; i < json_array_size(results) && nfi_reader_ok(r); i++) {
        const json_t *spec = NULL;
        const char *tag = nfi_union_tag(json_array_get(s->output_specs, i), &spec);
        if (is(tag, "user_output") || is(tag, "loss_output"))
            read_result(s, json_array_get(results, i), *paths++);
        else if (is_mutation(tag))
            read_mutation(s, spec, json_array_get(results, i));
        else
            note_unsupported(r, "an output of the kind", tag);
    }
    for (size_t i = 0; i < json_array_size(results) && nfi_reader_ok(r); i++) {
        const json_t *spec = NULL;
        if (is_mutation(nfi_union_tag(json_array_get(s->output_specs, i), &spec)))
            check_dropped_copy(s, spec, json_array_get(results, i));
    }
}

void nfi_read_graph(nfi_reader *r) {
    const json_t *module = json_object_get(r->package->model, "graph_module");
    const json_t *specs = json_object_get(module, "signature");
    signature s = {.r = r,
                   .g.json = json_object_get(module, "graph"),
                   .input_specs = nfi_reader_array(r, specs, "input_specs"),
                   .output_specs = nfi_reader_array(r, specs, "output_specs")};
    read_inputs(&s);
    read_conditions(&s);
    nfi_read_nodes(r, &s.g);
    read_outputs(&s);
    nfi_table_free(&s.g.variables);
}
