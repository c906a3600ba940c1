/* Ops whose forward and backward are Python functions over copies of the operands. */
#include "binding.h"

/* The graph lists its closures, so that the collector sees cycles through them. */
typedef struct py_closure {
    struct py_closure *next, **hook, *next_released;
    py_graph *graph;
    PyObject *forward, *backward;
} py_closure;

int py_visit_closures(py_graph *graph, visitproc visit, void *arg) {
    for (const py_closure *closure = graph->closures; closure; closure = closure->next) {
        Py_VISIT(closure->forward);
        Py_VISIT(closure->backward);
    }
    return 0;
}

/* Dropping a reference can run any code, so it waits until the library has returned. */
static void release(void *pointer) {
    py_closure *closure = pointer;
    closure->next_released = closure->graph->released;
    closure->graph->released = closure;
}

void py_drop_released_closures(py_graph *graph) {
    py_closure *closure = graph->released;
    graph->released = NULL;
    while (closure) {
        py_closure *next = closure->next_released;
        *closure->hook = closure->next;
        if (closure->next) closure->next->hook = closure->hook;
        Py_DECREF(closure->forward);
        Py_DECREF(closure->backward);
        PyMem_Free(closure);
        closure = next;
    }
}

static PyObject *array_of(const dg_shape *shape, const float *values) {
    void *copy = NULL;
    PyObject *array = py_new_array(shape, true, false, &copy);
    if (array) memcpy(copy, values, (size_t)dg_shape_count(*shape) * sizeof(float));
    return array;
}

static PyObject *call_with_arrays(PyObject *function, const dg_custom_call *operands, bool is_backward) {
    const dg_tensor *output = &operands->output;
    PyObject *list = PyList_New(0);
    if (list && is_backward) list = py_append(list, array_of(&output->shape, output->gradient));
    if (list && is_backward) list = py_append(list, array_of(&output->shape, output->value));
    for (size_t i = 0; list && i < operands->input_count; i++)
        list = py_append(list, array_of(&operands->inputs[i].shape, operands->inputs[i].value));
    PyObject *args = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    PyObject *result = args ? PyObject_CallObject(function, args) : NULL;
    Py_XDECREF(args);
    return result;
}

static bool store(PyObject *object, const dg_tensor *tensor, bool is_gradient) {
    py_call call;
    py_call_begin(&call);
    py_array array;
    bool ok = py_take_array(&call, object, &array) &&
              py_check_dims(&array, &tensor->shape, true,
                            is_gradient ? "a custom op's gradient, batch first,"
                                        : "a custom op's value, batch first,");
    for (size_t i = 0; ok && is_gradient && i < array.count; i++) tensor->gradient[i] += array.values[i];
    if (ok && !is_gradient) memcpy(tensor->value, array.values, array.count * sizeof(float));
    py_call_end(&call, NULL);
    return ok;
}

static void store_gradients(PyObject *result, const dg_custom_call *operands) {
    if (!PyTuple_Check(result) && !PyList_Check(result)) {
        PyErr_Format(PyExc_TypeError, "a custom op's backward must return a list or a tuple, not %.100s",
                     Py_TYPE(result)->tp_name);
        return;
    }
    PyObject *items = py_items(result);
    if (!items) return;
    bool ok = (size_t)PyTuple_GET_SIZE(items) == operands->input_count ||
              py_fail(DG_ERROR_ARGUMENT, "a custom op's backward gave %zd gradients for %zu inputs",
                      PyTuple_GET_SIZE(items), operands->input_count);
    for (size_t i = 0; ok && i < operands->input_count; i++)
        if (operands->inputs[i].gradient && PyTuple_GET_ITEM(items, i) != Py_None)
            ok = store(PyTuple_GET_ITEM(items, i), &operands->inputs[i], true);
    Py_DECREF(items);
}

static dg_status run(const py_closure *closure, const dg_custom_call *operands, bool is_backward,
                     dg_error *error) {
    py_enter_callback(closure->graph);
    PyObject *result =
        call_with_arrays(is_backward ? closure->backward : closure->forward, operands, is_backward);
    if (result && is_backward) store_gradients(result, operands);
    if (result && !is_backward) store(result, &operands->output, false);
    Py_XDECREF(result);
    return py_leave_callback(closure->graph)
               ? DG_OK
               : dg_error_set(error, DG_ERROR_ARGUMENT, "it raised an exception");
}

static dg_status run_forward(void *closure, const dg_custom_call *operands, dg_error *error) {
    return run(closure, operands, false, error);
}

static dg_status run_backward(void *closure, const dg_custom_call *operands, dg_error *error) {
    return run(closure, operands, true, error);
}

static PyObject *build(py_graph *graph, const char *name, PyObject *forward, PyObject *backward,
                       py_exprs inputs, dg_shape shape) {
    py_closure *closure = PyMem_Malloc(sizeof *closure);
    if (!closure) return PyErr_NoMemory();
    *closure =
        (py_closure){graph->closures, &graph->closures, NULL, graph, Py_NewRef(forward), Py_NewRef(backward)};
    if (closure->next) closure->next->hook = &closure->next;
    graph->closures = closure;
    const dg_custom_op *op = DG_CUSTOM_OP(.name = name, .forward = run_forward, .release = release,
                                          .backward = backward == Py_None ? NULL : run_backward);
    dg_expr expr = dg_custom(graph->graph, op, closure, inputs.items, inputs.count, shape);
    /* The caller still holds both functions, so this runs no code. */
    py_drop_released_closures(graph);
    return py_built(graph, expr);
}

static int64_t largest_batch(py_exprs inputs) {
    int64_t largest = 1;
    for (size_t i = 0; i < inputs.count; i++) largest = Py_MAX(largest, dg_expr_shape(inputs.items[i]).batch);
    return largest;
}

static PyObject *custom(PyObject *module, PyObject *args, PyObject *keywords) {
    py_graph *graph = NULL;
    PyObject *forward = NULL, *backward = NULL, *operands = NULL;
    dg_shape shape;
    int64_t batch = 0;
    const char *name = "custom";
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "O!OOOO&|$O&s:custom",
            PY_NAMES("graph", "forward", "backward", "inputs", "shape", "batch", "name"), &py_graph_type,
            &graph, &forward, &backward, &operands, py_as_shape, &shape, py_as_int64, &batch, &name))
        return NULL;
    if (!PyCallable_Check(forward) || (backward != Py_None && !PyCallable_Check(backward)))
        return PyErr_Format(PyExc_TypeError,
                            "custom: forward must be callable, and backward callable or None");
    py_call call;
    py_call_begin(&call);
    py_exprs inputs;
    if (!py_call_use_graph(&call, graph) || !py_take_exprs(&call, operands, false, &inputs) ||
        !py_call_ready(&call, NULL))
        return py_call_end(&call, NULL);
    shape.batch = batch ? batch : largest_batch(inputs);
    return py_call_end(&call, build(graph, name, forward, backward, inputs, shape));
}

PyMethodDef py_custom_functions[] = {
    PY_METHOD(
        "custom", custom, PY_KEYWORDS,
        "$module, graph, forward, backward, inputs, shape, *, batch=0, name='custom'",
        "A node computed by forward(*inputs). backward(gradient, output, *inputs) returns a gradient or None "
        "for each input. All arrays are copies with the batch first; a batch of 0 is the inputs' largest."),
    {0}};
