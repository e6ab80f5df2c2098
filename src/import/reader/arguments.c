/* The arguments of nodes, and the names by which they refer to values. */
#include "import/reader/mutation.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The tag of each kind of list, and that of its items. */
static const struct {
    const char *list, *item;
} lists[] = {
    {"as_tensors", "as_tensor"},     {"as_optional_tensors", "as_optional_tensor"},
    {"as_ints", "as_int"},           {"as_floats", "as_float"},
    {"as_bools", "as_bool"},         {"as_strings", "as_string"},
    {"as_sym_ints", "as_sym_int"},   {"as_sym_floats", "as_sym_float"},
    {"as_sym_bools", "as_sym_bool"}, {"as_nested_tensors", "as_tensors"},
    {"as_int_lists", "as_ints"},     {"as_float_lists", "as_floats"},
};

static bool is(const char *tag, const char *word) {
    return strcmp(tag, word) == 0;
}

static const char *item_tag(const char *tag) {
    for (int i = 0; i < NFI_COUNT(lists); i++)
        if (is(tag, lists[i].list))
            return lists[i].item;
    return NULL;
}

/* A symbolic number is a union of a name and a constant, and an optional tensor one of a tensor and None. */
static const char *unwrap(const char *tag, const json_t **value) {
    const bool is_symbolic = is(tag, "as_sym_int") || is(tag, "as_sym_float") || is(tag, "as_sym_bool");
    return is(tag, "as_optional_tensor") || (is_symbolic && !json_object_get(*value, "as_name"))
               ? nfi_union_tag(*value, value)
               : tag;
}

static const char *name_of(const char *tag, const json_t *value, nfi_value_kind *kind) {
    *kind = is(tag, "as_tensor")      ? NFI_VALUE_TENSOR
            : is(tag, "as_sym_int")   ? NFI_VALUE_INT
            : is(tag, "as_sym_float") ? NFI_VALUE_FLOAT
            : is(tag, "as_sym_bool")  ? NFI_VALUE_BOOL
                                      : NFI_VALUE_NONE;
    if (*kind == NFI_VALUE_NONE)
        return NULL;
    return json_string_value(json_object_get(value, *kind == NFI_VALUE_TENSOR ? "name" : "as_name"));
}

const char *nfi_argument_name(const json_t *argument, nfi_value_kind *kind) {
    const json_t *value = NULL;
    nfi_value_kind ignored;
    const char *tag = unwrap(nfi_union_tag(argument, &value), &value);
    return name_of(tag, value, kind ? kind : &ignored);
}

/* ---- Names ---- */

nfi_variable *nfi_graph_variable(nfi_reader *r, const nfi_graph_reader *g, const char *name) {
    nfi_variable *variable = nfi_reader_ok(r) && name ? nfi_table_find(&g->variables, name) : NULL;
    return variable ? variable : nfi_reader_fail(r, "\"%.200s\" is used before it is defined", name ? name : "");
}

void nfi_graph_define(nfi_reader *r, nfi_graph_reader *g, const char *name, nfi_variable *variable) {
    if (nfi_table_find(&g->variables, name))
        nfi_reader_fail(r, "\"%.200s\" is defined twice", name);
    nfi_table_add(r, &g->variables, name, variable);
}

nfi_slot *nfi_graph_slot(nfi_reader *r, const nfi_graph_reader *g, const json_t *argument) {
    nfi_value_kind kind;
    const char *name = nfi_argument_name(argument, &kind);
    if (!name || kind != NFI_VALUE_TENSOR)
        return nfi_reader_slot(r, NULL);
    const json_t *type = json_object_get(json_object_get(g->json, "tensor_values"), name);
    return type ? nfi_reader_slot(r, nfi_read_tensor_type(r, type))
                : nfi_reader_fail(r, "the tensor \"%.200s\" has no type", name);
}

/* ---- Operands ---- */

static double read_real(nfi_reader *r, const json_t *json) {
    const char *word = json_is_string(json) ? json_string_value(json) : "";
    if (is(word, "Infinity") || is(word, "-Infinity"))
        return *word == '-' ? -INFINITY : INFINITY;
    if (!json_is_number(json) && !is(word, "NaN"))
        nfi_reader_fail(r, "a float is no number");
    return json_is_number(json) ? json_number_value(json) : NAN;
}

static nfi_value read_constant(nfi_reader *r, const char *tag, const json_t *json) {
    const bool is_whole = is(tag, "as_int") || is(tag, "as_memory_format") || is(tag, "as_layout");
    if ((is_whole || is(tag, "as_bool")) && json_is_boolean(json))
        return (nfi_value){.kind = NFI_VALUE_BOOL, .integer = json_is_true(json)};
    if (is_whole && json_is_integer(json))
        return nfi_int_value(json_integer_value(json));
    if (is(tag, "as_float"))
        return (nfi_value){.kind = NFI_VALUE_FLOAT, .real = read_real(r, json)};
    if (is(tag, "as_scalar_type"))
        return (nfi_value){.kind = NFI_VALUE_DTYPE, .dtype = nfi_read_dtype(r, json)};
    const char *text = json_string_value(is(tag, "as_device") ? json_object_get(json, "type") : json);
    if (text && (is(tag, "as_string") || is(tag, "as_device")))
        return (nfi_value){.kind = NFI_VALUE_STRING, .string = nfi_reader_copy(r, text)};
    if (!is(tag, "as_none")) {
        char feature[80];
        snprintf(feature, sizeof feature, "an argument of the kind \"%.40s\"", tag);
        nfi_reader_note(r, feature, false);
    }
    return (nfi_value){.kind = NFI_VALUE_NONE};
}

static nfi_step_input read_tagged(nfi_reader *r, const nfi_graph_reader *g, const char *tag, const json_t *json) {
    nfi_value_kind kind;
    tag = unwrap(tag, &json);
    const char *name = name_of(tag, json, &kind), *item = item_tag(tag);
    if (name)
        return (nfi_step_input){.slot = nfi_variable_read(r, nfi_graph_variable(r, g, name))};
    if (!item || !json_is_array(json))
        return (nfi_step_input){.constant = read_constant(r, tag, json)};
    nfi_step_input *items = nfi_reader_alloc(r, json_array_size(json), sizeof *items);
    for (size_t i = 0; items && i < json_array_size(json); i++)
        items[i] = read_tagged(r, g, item, json_array_get(json, i));
    return (nfi_step_input){.constant = {.kind = NFI_VALUE_LIST, .count = (int)json_array_size(json)}, .items = items};
}

nfi_step_input nfi_read_operand(nfi_reader *r, const nfi_graph_reader *g, const json_t *argument) {
    const json_t *value = NULL;
    const char *tag = nfi_union_tag(argument, &value);
    return read_tagged(r, g, tag, value);
}

static bool append_flat(json_t *flat, const char *tag, const json_t *value) {
    const char *item = item_tag(tag);
    for (size_t i = 0; item && i < json_array_size(value); i++)
        if (!append_flat(flat, item, json_array_get(value, i)))
            return false;
    if (item)
        return true;
    json_t *argument = json_object();
    return json_array_append_new(flat, argument) == 0 &&
           (!value || json_object_set_nocheck(argument, tag, (json_t *)value) == 0);
}

json_t *nfi_flatten_arguments(nfi_reader *r, const json_t *arguments) {
    json_t *flat = json_array();
    bool has_memory = flat != NULL;
    for (size_t i = 0; has_memory && i < json_array_size(arguments); i++) {
        const json_t *value = NULL;
        const char *tag = nfi_union_tag(json_array_get(arguments, i), &value);
        has_memory = append_flat(flat, tag, value);
    }
    if (!has_memory)
        nfi_fail(r->error, NF_ERR_MEMORY, "out of host memory for a model's graph");
    return flat;
}
