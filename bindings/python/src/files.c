/* Model files. */
#include "binding.h"

/* `pairs` is a tuple of tuples, so the strings stay while the GIL is released. */
static PyObject *save_pairs(py_model *self, const char *path, PyObject *pairs, dg_metadata *metadata) {
    size_t count = (size_t)PyTuple_GET_SIZE(pairs);
    for (size_t i = 0; i < count; i++) {
        PyObject *pair = PyTuple_GET_ITEM(pairs, i);
        if (!py_expect(pair, &PyTuple_Type) ||
            !PyArg_ParseTuple(pair, "ss;metadata maps str to str", &metadata[i].key, &metadata[i].value))
            return NULL;
    }
    py_work work;
    if (!py_begin_work(&work, self->context, PY_READS)) return NULL;
    return py_end_work(&work, dg_model_save(self->model, path, metadata, count, &work.error));
}

PyObject *py_model_save(py_model *self, PyObject *args, PyObject *keywords) {
    PyObject *path = NULL, *mapping = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|O:save", PY_NAMES("path", "metadata"),
                                     PyUnicode_FSConverter, &path, &mapping))
        return NULL;
    PyObject *items = mapping == Py_None ? PyList_New(0) : PyMapping_Items(mapping);
    PyObject *pairs = items ? PySequence_Tuple(items) : NULL;
    py_call call;
    py_call_begin(&call);
    dg_metadata *metadata =
        pairs ? py_call_alloc(&call, (size_t)PyTuple_GET_SIZE(pairs), sizeof *metadata) : NULL;
    PyObject *result = metadata ? save_pairs(self, PyBytes_AS_STRING(path), pairs, metadata) : NULL;
    Py_XDECREF(items);
    Py_XDECREF(pairs);
    Py_DECREF(path);
    return py_call_end(&call, result);
}

PyObject *py_model_load(py_model *self, PyObject *object) {
    PyObject *path = NULL, *result = NULL;
    py_work work;
    if (PyUnicode_FSConverter(object, &path) && py_begin_work(&work, self->context, PY_WRITES))
        result = py_end_work(&work, dg_model_load(self->model, PyBytes_AS_STRING(path), &work.error));
    Py_XDECREF(path);
    return result;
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
