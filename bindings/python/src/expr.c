/* An expression keeps its graph alive, and the library checks its handle at every use. */
#include "binding.h"

/* Reusing objects saves the allocator's time, and sets off no collections. */
static py_expr *spares[1024];
static size_t spare_count;

PyObject *py_expr_new(py_graph *graph, dg_expr expr) {
    py_expr *self = spare_count ? (py_expr *)PyObject_Init((PyObject *)spares[--spare_count], &py_expr_type)
                                : PyObject_GC_New(py_expr, &py_expr_type);
    if (!self) return NULL;
    self->expr = expr;
    self->graph = (py_graph *)Py_NewRef(graph);
    self->parameter = NULL;
    PyObject_GC_Track(self);
    return (PyObject *)self;
}

PyObject *py_built(py_graph *graph, dg_expr expr) {
    if (dg_graph_error(graph->graph)->status != DG_OK) return py_raise_from(graph);
    return expr.pool ? py_expr_new(graph, expr)
                     : py_fail(DG_ERROR_ARGUMENT, "the op was given no expression");
}

PyObject *py_optional_expr(py_graph *graph, dg_expr expr) {
    return expr.pool ? py_expr_new(graph, expr) : Py_NewRef(Py_None);
}

PyObject *py_expr_list(py_graph *graph, const dg_expr *exprs, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) list = py_append(list, py_optional_expr(graph, exprs[i]));
    return list;
}

static void expr_dealloc(py_expr *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->parameter);
    Py_DECREF(self->graph);
    if (spare_count < PY_COUNT(spares))
        spares[spare_count++] = self;
    else
        PyObject_GC_Del(self);
}

static int expr_traverse(py_expr *self, visitproc visit, void *arg) {
    Py_VISIT(self->graph);
    return 0;
}

bool py_expr_shape(py_expr *self, dg_shape *shape) {
    if (!py_graph_ready(self->graph)) return false;
    *shape = dg_expr_shape(self->expr);
    if (shape->batch) return true;
    /* This computes nothing, and says why the handle is refused. */
    dg_read(self->expr, NULL, 0);
    return py_raise_from(self->graph);
}

static PyObject *get_shape(py_expr *self, void *unused) {
    dg_shape shape;
    return py_expr_shape(self, &shape) ? py_dims(&shape, false) : NULL;
}

static PyObject *get_batch(py_expr *self, void *unused) {
    dg_shape shape;
    return py_expr_shape(self, &shape) ? PyLong_FromLongLong(shape.batch) : NULL;
}

static PyObject *get_valid(py_expr *self, void *unused) {
    return py_graph_ready(self->graph) ? PyBool_FromLong(dg_expr_status(self->expr) == DG_OK) : NULL;
}

static PyObject *get_graph(py_expr *self, void *unused) {
    return Py_NewRef(self->graph);
}

static PyObject *get_transposed(py_expr *self, void *unused) {
    return py_graph_ready(self->graph) ? py_built(self->graph, dg_transpose(self->expr, NULL)) : NULL;
}

static PyObject *expr_repr(py_expr *self) {
    if (self->graph->busy) return PyUnicode_FromString("<Expr of a busy graph>");
    dg_shape shape = dg_expr_shape(self->expr);
    if (!shape.batch) return PyUnicode_FromString("<Expr, stale>");
    PyObject *dims = py_dims(&shape, false);
    PyObject *text =
        dims ? PyUnicode_FromFormat("<Expr %R, batch %lld>", dims, (long long)shape.batch) : NULL;
    Py_XDECREF(dims);
    return text;
}

static PyObject *expr_iterate(PyObject *self) {
    return py_call_helper("dyngraph._indexing", "iterate", "(O)", self);
}

static PyGetSetDef attributes[] = {
    {"shape", (getter)get_shape, NULL, "The dimensions of one example.", NULL},
    {"batch", (getter)get_batch, NULL, "The number of examples.", NULL},
    {"valid", (getter)get_valid, NULL, "False once its pool has been cleared.", NULL},
    {"graph", (getter)get_graph, NULL, "Its graph.", NULL},
    {"T", (getter)get_transposed, NULL, "With its dimensions reversed.", NULL},
    {0}};

PyTypeObject py_expr_type = {
    PY_TYPE("Expr", py_expr),
    .tp_doc =
        "A node of a graph, valid until its pool is cleared. Operators and indices act on each example.",
    .tp_flags = Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)expr_dealloc,
    .tp_traverse = (traverseproc)expr_traverse,
    .tp_repr = (reprfunc)expr_repr,
    .tp_iter = expr_iterate,
    .tp_as_number = &py_expr_arithmetic,
    .tp_as_mapping = &py_expr_indexing,
    .tp_methods = py_expr_methods,
    .tp_getset = attributes,
};
