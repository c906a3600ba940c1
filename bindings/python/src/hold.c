/* What Context.hold_weights gives. */
#include "binding.h"

typedef struct {
    PyObject ob_base;
    py_context *context;
} py_hold;

PyObject *py_hold_new(py_context *context, PyObject *unused) {
    py_hold *self = PyObject_New(py_hold, &py_hold_type);
    if (self) self->context = (py_context *)Py_NewRef(context);
    return (PyObject *)self;
}

static void hold_dealloc(py_hold *self) {
    while (py_let_go_of_weights(self)) continue;
    Py_DECREF(self->context);
    PyObject_Free(self);
}

static PyObject *hold_enter(py_hold *self, PyObject *unused) {
    return py_hold_weights(self->context, self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *hold_exit(py_hold *self, PyObject *args) {
    py_let_go_of_weights(self);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    PY_METHOD("__enter__", hold_enter, METH_NOARGS, "$self", "Waits for any change that is under way."),
    PY_METHOD("__exit__", hold_exit, METH_VARARGS, "$self, kind, error, traceback, /", "Lets changes in."),
    {0}};

PyTypeObject py_hold_type = {
    PY_TYPE("Hold", py_hold),
    .tp_doc = "Within `with`, the weights of a context's models do not change.",
    .tp_dealloc = (destructor)hold_dealloc,
    .tp_methods = methods,
};
