/* Model files and checkpoints. */
#include "binding.h"

/* A model alone, or with its trainer and perhaps an average. */
typedef struct {
    py_model *model;
    dg_trainer *trainer;
    dg_average *average;
} contents;

/* `pairs` is a tuple of tuples, so the strings stay while the GIL is released. */
static PyObject *save_pairs(contents what, const char *path, PyObject *pairs, dg_metadata *metadata) {
    size_t count = (size_t)PyTuple_GET_SIZE(pairs);
    for (size_t i = 0; i < count; i++) {
        PyObject *pair = PyTuple_GET_ITEM(pairs, i);
        if (!py_expect(pair, &PyTuple_Type) ||
            !PyArg_ParseTuple(pair, "ss;metadata maps str to str", &metadata[i].key, &metadata[i].value))
            return NULL;
    }
    py_work work;
    /* A trainer serves one thread at a time. */
    if (!py_begin_work(&work, what.model->context, what.trainer ? PY_WRITES : PY_READS)) return NULL;
    return py_end_work(
        &work, what.trainer
                   ? dg_checkpoint_save(what.trainer, what.average, path, metadata, count, &work.error)
                   : dg_model_save(what.model->model, path, metadata, count, &work.error));
}

/* Releases `path`. */
static PyObject *save(contents what, PyObject *path, PyObject *mapping) {
    PyObject *items = mapping == Py_None ? PyList_New(0) : PyMapping_Items(mapping);
    PyObject *pairs = items ? PySequence_Tuple(items) : NULL;
    py_call call;
    py_call_begin(&call);
    dg_metadata *metadata =
        pairs ? py_call_alloc(&call, (size_t)PyTuple_GET_SIZE(pairs), sizeof *metadata) : NULL;
    PyObject *result = metadata ? save_pairs(what, PyBytes_AS_STRING(path), pairs, metadata) : NULL;
    Py_XDECREF(items);
    Py_XDECREF(pairs);
    Py_DECREF(path);
    return py_call_end(&call, result);
}

/* Releases `path`. */
static PyObject *load(contents what, PyObject *path) {
    const char *text = PyBytes_AS_STRING(path);
    PyObject *result = NULL;
    py_work work;
    if (py_begin_work(&work, what.model->context, PY_WRITES))
        result = py_end_work(&work, what.trainer
                                        ? dg_checkpoint_load(what.trainer, what.average, text, &work.error)
                                        : dg_model_load(what.model->model, text, &work.error));
    Py_DECREF(path);
    return result;
}

static int take_average(PyObject *object, contents *what) {
    if (object == Py_None) return 1;
    if (!py_expect(object, &py_average_type)) return 0;
    what->average = ((py_average *)object)->average;
    return ((py_average *)object)->model == what->model ||
           py_fail(DG_ERROR_ARGUMENT, "the average belongs to another model than the trainer");
}

PyObject *py_save_checkpoint(py_trainer *self, PyObject *args, PyObject *keywords) {
    PyObject *path = NULL, *mapping = Py_None;
    contents what = {self->model, self->trainer, NULL};
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|O$O&:save_checkpoint",
                                     PY_NAMES("path", "metadata", "average"), PyUnicode_FSConverter, &path,
                                     &mapping, take_average, &what))
        return NULL;
    return save(what, path, mapping);
}

PyObject *py_load_checkpoint(py_trainer *self, PyObject *args, PyObject *keywords) {
    PyObject *path = NULL;
    contents what = {self->model, self->trainer, NULL};
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|$O&:load_checkpoint", PY_NAMES("path", "average"),
                                     PyUnicode_FSConverter, &path, take_average, &what))
        return NULL;
    return load(what, path);
}

PyObject *py_model_save(py_model *self, PyObject *args, PyObject *keywords) {
    PyObject *path = NULL, *mapping = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|O:save", PY_NAMES("path", "metadata"),
                                     PyUnicode_FSConverter, &path, &mapping))
        return NULL;
    return save((contents){.model = self}, path, mapping);
}

PyObject *py_model_load(py_model *self, PyObject *object) {
    PyObject *path = NULL;
    return PyUnicode_FSConverter(object, &path) ? load((contents){.model = self}, path) : NULL;
}

static PyObject *read_metadata(PyObject *module, PyObject *args, PyObject *keywords) {
    PyObject *path = NULL;
    const char *key = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&s:read_metadata", PY_NAMES("path", "key"),
                                     PyUnicode_FSConverter, &path, &key))
        return NULL;
    dg_error error;
    PyThreadState *state = py_give_gil();
    dg_model_file *file = dg_model_file_open(PyBytes_AS_STRING(path), &error);
    py_take_gil(state);
    Py_DECREF(path);
    if (!file) return py_raise(&error);
    const char *value = dg_model_file_metadata(file, key);
    PyObject *result = value ? py_text(value) : Py_NewRef(Py_None);
    dg_model_file_free(file);
    return result;
}

PyMethodDef py_file_functions[] = {
    PY_METHOD("read_metadata", read_metadata, PY_KEYWORDS, "$module, path, key",
              "Verifies a model file, and returns one value of its metadata, or None."),
    {0}};
