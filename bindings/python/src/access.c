/* Who may use what while the GIL is released, or while the library is calling back.
 *
 * A graph has one user at a time, and refuses the next. A context's weights have many readers or one writer,
 * and the others wait, unless they would be waiting for the very call that they were called from. */
#include "binding.h"

#include <time.h>

static const double POLL_SECONDS = 0.05;
static _Thread_local size_t locks_held;

static void let_others_run(void) {
    PyThreadState *state = PyEval_SaveThread();
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    PyEval_RestoreThread(state);
}

static bool may_read(const py_context *context) {
    if (context->writer) return context->writer == PyThread_get_thread_ident();
    return !context->waiting_writers || locks_held;
}

static bool lock_for_writing(py_context *context) {
    if (locks_held) return py_fail_busy("weights cannot be changed from within a computation");
    while (context->readers || context->writer) {
        context->waiting_writers++;
        let_others_run();
        context->waiting_writers--;
        if (PyErr_CheckSignals() < 0) return false;
    }
    context->writer = PyThread_get_thread_ident();
    locks_held++;
    return true;
}

static bool lock_for_reading(py_context *context, bool interruptible) {
    while (!may_read(context)) {
        let_others_run();
        if (interruptible && PyErr_CheckSignals() < 0) return false;
    }
    context->readers++;
    locks_held++;
    return true;
}

bool py_lock(py_context *context, py_access access) {
    return access == PY_WRITES ? lock_for_writing(context) : lock_for_reading(context, true);
}

static void empty_graves(py_context *context) {
    while (context->graves && !context->readers && !context->writer) {
        py_grave *grave = context->graves;
        context->graves = grave->next;
        dg_model_free(grave->model);
        PyMem_Free(grave);
    }
}

void py_unlock(py_context *context, py_access access) {
    if (access == PY_WRITES)
        context->writer = 0;
    else
        context->readers--;
    locks_held--;
    empty_graves(context);
}

void py_bury(py_context *context, py_grave *grave) {
    grave->next = context->graves;
    context->graves = grave;
    empty_graves(context);
}

bool py_check_shared_graph(py_graph *graph) {
    if (!graph->busy && graph->searcher == PyThread_get_thread_ident()) return true;
    return py_fail_busy("the graph is in use by another thread, or by the computation that called this code");
}

bool py_claim(py_graph *graph, py_access access) {
    if (!py_lock(graph->context, access)) return false;
    if (!py_graph_ready(graph)) {
        py_unlock(graph->context, access);
        return false;
    }
    graph->busy = true;
    graph->access = access;
    graph->next_poll = 0;
    return true;
}

void py_unclaim(py_graph *graph) {
    graph->busy = false;
    py_unlock(graph->context, graph->access);
}

void py_release_gil(py_graph *graph) {
    graph->thread_state = PyEval_SaveThread();
}

bool py_notify_observer(py_graph *graph) {
    if (!graph->observer || graph->observing) return true;
    PyObject *observer = Py_NewRef(graph->observer);
    graph->observing = true;
    PyObject *result = PyObject_CallOneArg(observer, (PyObject *)graph);
    graph->observing = false;
    Py_DECREF(observer);
    Py_XDECREF(result);
    return result != NULL;
}

bool py_finish(py_graph *graph, dg_status status) {
    PyEval_RestoreThread(graph->thread_state);
    PyObject *exception = graph->exception;
    graph->exception = NULL;
    dg_error error;
    if (status != DG_OK) error = *dg_graph_error(graph->graph);
    dg_graph_clear_error(graph->graph);
    py_unclaim(graph);
    py_drop_released_closures(graph);
    if (exception) {
        py_restore_exception(exception);
        return false;
    }
    if (status != DG_OK) return py_raise(&error);
    return py_notify_observer(graph);
}

void py_enter_callback(py_graph *graph) {
    PyEval_RestoreThread(graph->thread_state);
}

bool py_leave_callback(py_graph *graph) {
    bool raised = PyErr_Occurred();
    if (raised && !graph->exception)
        graph->exception = py_take_exception();
    else if (raised)
        PyErr_Clear();
    py_release_gil(graph);
    return !raised;
}

void py_lend_graph(py_graph *graph) {
    py_enter_callback(graph);
    py_unclaim(graph);
    py_drop_released_closures(graph);
}

bool py_take_graph_back(py_graph *graph) {
    lock_for_reading(graph->context, false);
    graph->busy = true;
    graph->access = PY_READS;
    return py_leave_callback(graph);
}

bool py_is_interrupted(void *closure) {
    py_graph *graph = closure;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
    double now = (double)clock.tv_sec + (double)clock.tv_nsec * 1e-9;
    if (now < graph->next_poll || !graph->busy) return false;
    bool is_first = graph->next_poll == 0;
    graph->next_poll = now + POLL_SECONDS;
    if (is_first) return false;
    py_enter_callback(graph);
    PyErr_CheckSignals();
    return !py_leave_callback(graph);
}
