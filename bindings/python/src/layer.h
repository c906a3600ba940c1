/* What the layers share. */
#ifndef PY_LAYER_H
#define PY_LAYER_H

#include "binding.h"

/* Its parameters belong to its model. */
typedef struct {
    PyObject ob_base;
    py_model *model;
    union {
        dg_linear linear;
        dg_rnn rnn;
        dg_birnn birnn;
        const dg_tree_lstm *tree;
        const dg_softmax_layer *softmax;
    };
} py_layer;

/* Of an RNN, or of a tree's node. */
typedef struct {
    PyObject ob_base;
    py_graph *graph; /* NULL if it holds no expression. */
    dg_rnn_state state;
} py_state;

/* A layer with its model locked; and, once it has been added to the model, the finished layer. */
py_layer *py_layer_begin(PyTypeObject *type, py_model *model);
PyObject *py_layer_finish(py_layer *layer);
void py_layer_dealloc(PyObject *layer);

/* Or the graph's error, if an op has failed. */
PyObject *py_state_built(py_graph *graph, const dg_rnn_state *state);
/* Gives NULL for None. */
bool py_take_state(py_call *call, PyObject *object, const dg_rnn_state **state);

#endif
