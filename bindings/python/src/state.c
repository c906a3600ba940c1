#include "layer.h"

static PyObject *state_of(py_graph *graph, const dg_rnn_state *state) {
    py_state *self = PyObject_GC_New(py_state, &py_state_type);
    if (!self) return NULL;
    self->graph = (py_graph *)Py_XNewRef(graph);
    self->state = *state;
    PyObject_GC_Track(self);
    return (PyObject *)self;
}

PyObject *py_state_built(py_graph *graph, const dg_rnn_state *state) {
    return dg_graph_error(graph->graph)->status == DG_OK ? state_of(graph, state) : py_raise_from(graph);
}

bool py_take_state(py_call *call, PyObject *object, const dg_rnn_state **state) {
    *state = NULL;
    if (!object || object == Py_None) return true;
    if (!py_expect(object, &py_state_type)) return false;
    py_state *given = (py_state *)object;
    *state = &given->state;
    return !given->graph || py_call_use_graph(call, given->graph);
}

static PyObject *state_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *outputs = NULL, *cells = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O:State", PY_NAMES("h", "c"), &outputs, &cells))
        return NULL;
    py_call call;
    py_call_begin(&call);
    py_exprs h, c = {NULL, 0};
    if (!py_take_exprs(&call, outputs, true, &h) ||
        (cells != Py_None && !py_take_exprs(&call, cells, true, &c)) ||
        (call.operands && !py_call_ready(&call, NULL)))
        return py_call_end(&call, NULL);
    if (h.count > DG_MAX_LAYERS || (c.items && c.count != h.count))
        return py_call_end(
            &call,
            py_fail(DG_ERROR_SHAPE, "a state has an h and a c for each of at most %d layers", DG_MAX_LAYERS));
    dg_rnn_state state = {.output = h.count ? h.items[h.count - 1] : DG_NONE};
    for (size_t i = 0; i < h.count; i++)
        state.layers[i] = (dg_lstm_state){h.items[i], c.items ? c.items[i] : DG_NONE};
    return py_call_end(&call, state_of(call.graph, &state));
}

static int state_traverse(py_state *self, visitproc visit, void *arg) {
    Py_VISIT(self->graph);
    return 0;
}

static void state_dealloc(py_state *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->graph);
    PyObject_GC_Del(self);
}

static PyObject *state_keep(py_state *self, PyObject *args, PyObject *keywords) {
    py_pool *target = NULL;
    bool detach = false;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!|$O&:keep", PY_NAMES("pool", "detach"), &py_pool_type,
                                     &target, py_as_flag, &detach))
        return NULL;
    py_graph *graph = py_pool_graph(target);
    if (self->graph && self->graph != graph)
        return py_fail(DG_ERROR_HANDLE, "keep: the pool is another graph's");
    dg_pool *pool = py_graph_ready(graph) ? py_pool_resolve(target) : NULL;
    if (!pool) return NULL;
    dg_rnn_state kept = dg_rnn_keep(&self->state, pool, detach);
    return py_state_built(graph, &kept);
}

static PyObject *get_output(py_state *self, void *unused) {
    return py_optional_expr(self->graph, self->state.output);
}

static PyObject *layer_list(const py_state *self, bool cells) {
    const dg_lstm_state *layers = self->state.layers;
    size_t count = DG_MAX_LAYERS;
    while (count && !layers[count - 1].h.pool && !layers[count - 1].c.pool) count--;
    dg_expr exprs[DG_MAX_LAYERS];
    for (size_t i = 0; i < count; i++) exprs[i] = cells ? layers[i].c : layers[i].h;
    return py_expr_list(self->graph, exprs, count);
}

static PyObject *get_h(py_state *self, void *unused) {
    return layer_list(self, false);
}

static PyObject *get_c(py_state *self, void *unused) {
    return layer_list(self, true);
}

static PyMethodDef methods[] = {
    PY_METHOD("keep", state_keep, PY_KEYWORDS, "$self, pool, *, detach=False",
              "The state copied into `pool`; with `detach`, no gradient flows back through it."),
    {0}};

static PyGetSetDef attributes[] = {
    {"output", (getter)get_output, NULL, "The top layer's h; None at the start.", NULL},
    {"h", (getter)get_h, NULL, "Each layer's output; empty at the start.", NULL},
    {"c", (getter)get_c, NULL, "Each layer's cell, which only LSTMs have.", NULL},
    {0}};

PyTypeObject py_state_type = {
    PY_TYPE("State", py_state),
    .tp_doc = "State(h, c=None)\n--\n\n"
              "The state of an RNN or of a tree's node. It never changes, so it can be continued any number "
              "of times.",
    .tp_flags = Py_TPFLAGS_HAVE_GC,
    .tp_new = state_new,
    .tp_dealloc = (destructor)state_dealloc,
    .tp_traverse = (traverseproc)state_traverse,
    .tp_methods = methods,
    .tp_getset = attributes,
};
