/* Running a model: checking the call, and giving its outputs and what it has written. */
#include "autograd/recompute.h"
#include "import/step.h"

static bool is_borrowed(const nfi_model_run *run, nf_tensor *const *inputs, const nf_tensor *t) {
    const nfi_program *p = &run->model->program;
    for (int i = 0; i < p->input_count + p->stored_count; i++) {
        const nf_tensor *other =
            i < p->input_count ? inputs[i] : nfi_home_tensor(&run->model->homes[i - p->input_count]);
        if (other && nfi_storage_of(other) == nfi_storage_of(t))
            return true;
    }
    return false;
}

/* A handle of its own, on memory that is neither an input's nor the model's. */
static nf_tensor *output(const nfi_model_run *run, nf_tensor *const *inputs, const nfi_port *port) {
    nf_ctx *c = run->c;
    const nfi_value value = port->value.slot ? run->values[port->value.slot->index] : port->value.constant;
    const nf_dtype dtype = port->type->example.dtype;
    if (value.kind != NFI_VALUE_TENSOR)
        return nf_full(c, dtype, NF_SCALAR, nfi_real_of(value));
    nf_tensor *t = value.tensor;
    if (nf_tensor_dtype(t) != dtype)
        return nf_cast(c, t, dtype);
    if (is_borrowed(run, inputs, t))
        return nf_clone(c, t);
    return nfi_adopt(c, nfi_tensor_share_origin(c, nfi_tensor_alias(c, t, nfi_view_of(t)), t));
}

static void store(const nfi_model_run *run, nf_tensor *destination, const nfi_slot *written) {
    if (written)
        nf_assign(run->c, destination,
                  nf_cast(run->c, run->values[written->index].tensor, nf_tensor_dtype(destination)));
}

static void store_writes(const nfi_model_run *run, nf_tensor *const *inputs) {
    const nfi_program *p = &run->model->program;
    nf_set_grad_enabled(run->c, 0);
    for (int i = 0; i < p->stored_count; i++)
        store(run, nfi_home_tensor(&run->model->homes[i]), p->stored[i].written);
    for (int i = 0; i < p->input_count; i++)
        store(run, inputs[i], p->inputs[i].written);
    nf_set_grad_enabled(run->c, run->grad_enabled);
}

/* The outputs are in no scope. */
static void execute(const nfi_model_run *run, const nfi_folded *folded, nf_tensor *const *inputs, nf_tensor **outputs) {
    nf_ctx *c = run->c;
    const nfi_program *p = &run->model->program;
    for (const nfi_step *step = p->first; step && nfi_healthy(c); step = step->next) {
        if (folded && step->is_folded)
            nfi_recall_step(run, step, folded);
        else
            nfi_run_step(run, step);
    }
    for (int i = 0; i < p->output_count && nfi_healthy(c); i++)
        outputs[i] = nfi_take(c, output(run, inputs, &p->outputs[i]));
    if (nfi_healthy(c) && !nfi_recomputing(c))
        store_writes(run, inputs);
}

void nfi_run_model(nf_ctx *c, const char *op, const nf_module *module, const nfi_folded *folded,
                   nf_tensor *const *inputs, nf_tensor **outputs) {
    const nfi_model *model = nfi_model_of(module);
    const nfi_program *p = &model->program;
    const nf_scope scope = nf_scope_begin(c);
    nfi_model_run run;
    if (nfi_start_run(&run, c, op, model, inputs))
        execute(&run, folded, inputs, outputs);
    nfi_end_run(&run);
    nf_scope_end(c, scope, NULL);
    for (int i = 0; i < p->output_count; i++)
        outputs[i] = nfi_adopt(c, outputs[i]);
    for (int i = 0; i < p->output_count && !nfi_healthy(c); i++)
        outputs[i] = NULL;
}

nfi_model *nfi_check_model_call(nf_ctx *c, const char *op, const nf_module *module, nf_tensor *const *inputs,
                                int input_count, nf_tensor **outputs, int output_count) {
    for (int i = 0; outputs && i < output_count; i++)
        outputs[i] = NULL;
    if (!nfi_check_object(c, op, "the model", module))
        return NULL;
    nfi_model *model = nfi_model_of(module);
    if (!model)
        return nfi_refuse(c, NF_ERR_ARGUMENT, "%s: the module is a %s, and not from nf_pt2_load; use nf_forward", op,
                          module->kind->name);
    const nfi_program *p = &model->program;
    if (!nfi_require(c, input_count == p->input_count && output_count == p->output_count, NF_ERR_ARGUMENT,
                     "%s: the model has %d inputs and %d outputs, but the call has %d and %d; `neuralforge inspect` "
                     "lists them",
                     op, p->input_count, p->output_count, input_count, output_count) ||
        (input_count > 0 && !nfi_check_pointer(c, op, "the list of inputs", inputs)) ||
        (output_count > 0 && !nfi_check_pointer(c, op, "the list of outputs", outputs)) ||
        !nfi_require(c, module->training || !p->is_training, NF_ERR_ARGUMENT,
                     "%s: the model was exported in training mode, which is part of its graph; to evaluate it, export "
                     "it again after model.eval(), and copy the weights to that",
                     op))
        return NULL;
    return nfi_check_model_inputs(c, op, model, inputs) ? model : NULL;
}

static nf_tensor *forward(nf_ctx *c, const nf_module *m, nf_tensor *x) {
    const nfi_program *p = &nfi_model_of(m)->program;
    nf_tensor *y = NULL;
    if (nfi_require(c, p->input_count == 1 && p->output_count == 1, NF_ERR_ARGUMENT,
                    "forward: the model has %d inputs and %d outputs, and not one of each; use nf_pt2_run",
                    p->input_count, p->output_count) &&
        nfi_check_model_call(c, "forward", m, &x, 1, &y, 1))
        nfi_run_model(c, "forward", m, NULL, &x, &y);
    return y;
}

const nfi_layer_kind nfi_model_kind = {"exported model", forward, nfi_describe_model};

nfi_model *nfi_model_of(const nf_module *module) {
    return nfi_object_is_live(module) && module->kind == &nfi_model_kind ? (nfi_model *)module->settings : NULL;
}

nf_status nf_pt2_run(nf_ctx *c, const nf_module *model, nf_tensor *const *inputs, int input_count, nf_tensor **outputs,
                     int output_count) {
    const char *op = "pt2_run";
    if (nfi_check_model_call(c, op, model, inputs, input_count, outputs, output_count))
        nfi_run_model(c, op, model, NULL, inputs, outputs);
    return nf_check(c);
}
