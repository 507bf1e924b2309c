/* The path to an iteration's hook. callbox_plugin/_iterations.py has the same in Python, for the
 * test harness. */
#include "speedups.h"

typedef struct {
    /* The value is the one that `logs` was given. It is held, so that no other takes its address. */
    PyObject *name, *value;
} Metric;

typedef struct {
    PyObject *method, *position, *writers, *learn_names, *note_changes, *flush, *fail;
    /* What to take off the host's count of finished iterations, to get the batch. */
    int finished;
    /* The start of the last argument, which has the metrics' names. `learned` holds it and them. */
    PyObject *learned, *names;
    const char *heading;
    long heading_len, count;
    Metric *metrics;
    /* The last hook's, if that neither changed nor kept it. Making a dict takes a sixth of a call. */
    PyObject *logs;
} Runner;

static bool learn_names(Runner *runner, PyObject *packed) {
    while (runner->count) Py_DecRef(runner->metrics[--runner->count].value);
    free(runner->metrics), Py_DecRef(runner->logs), Py_DecRef(runner->learned);
    runner->logs = NULL;
    runner->learned = PyObject_CallFunctionObjArgs(runner->learn_names, packed, NULL);
    if (!runner->learned ||
        !PyArg_ParseTuple(runner->learned, "y#O", &runner->heading, &runner->heading_len, &runner->names)) {
        return false;
    }
    long count = PyTuple_Size(runner->names);
    if (!(runner->metrics = calloc(count + 1, sizeof(Metric)))) {
        return PyErr_NoMemory();
    }
    for (; runner->count < count; runner->count++) {
        runner->metrics[runner->count].name = PyTuple_GetItem(runner->names, runner->count);
    }
    return true;
}

static bool has_known_names(Runner *runner, const char *packed, long len) {
    long at = 0, end = runner->heading_len;
    if (!runner->heading || len < end) {
        return false;
    }
    /* Eight at a time, which the C library's `memcmp` does not do. */
    for (uint64_t ours, theirs; at + 8 <= end; at += 8) {
        memcpy(&ours, runner->heading + at, 8), memcpy(&theirs, packed + at, 8);
        if (ours != theirs) return false;
    }
    while (at < end && runner->heading[at] == packed[at]) at++;
    return at == end;
}

static bool set_position(Runner *runner, const uint64_t counts[2]) {
    PyObject *position = PyTuple_New(2);
    for (int at = 0; position && at < 2; at++) {
        PyObject *count = PyLong_FromUnsignedLongLong(counts[at]);
        if (!count) return Py_DecRef(position), false;
        PyTuple_SetItem(position, at, count);
    }
    return position && PyList_SetItem(runner->position, 0, position) == 0;
}

static bool fill_logs(Runner *runner, const char *numbers) {
    if (!runner->logs && !(runner->logs = PyDict_New())) {
        return false;
    }
    for (Metric *metric = runner->metrics; metric->name; metric++, numbers += sizeof(double)) {
        double number;
        memcpy(&number, numbers, sizeof number);
        Py_DecRef(metric->value);
        metric->value = PyFloat_FromDouble(number);
        if (!metric->value || PyDict_SetItem(runner->logs, metric->name, metric->value) < 0) {
            return false;
        }
    }
    return true;
}

static bool has_changed_logs(Runner *runner) {
    Metric *metric = runner->metrics;
    PyObject *name, *value;
    for (long at = 0; PyDict_Next(runner->logs, &at, &name, &value); metric++) {
        if (name != metric->name || value != metric->value) {
            return true;
        }
    }
    return metric->name;
}

static bool succeeds(PyObject *result) { return Py_DecRef(result), result; }

static bool note_changes(Runner *runner) {
    PyObject *values = PyTuple_New(runner->count);
    for (long at = 0; values && at < runner->count; at++) {
        PyTuple_SetItem(values, at, Py_NewRef(runner->metrics[at].value));
    }
    bool is_noted = values && succeeds(PyObject_CallFunctionObjArgs(runner->note_changes, runner->logs,
                                                                    runner->names, values, NULL));
    return Py_DecRef(values), is_noted;
}

static bool call_hook(Runner *runner, const char *numbers) {
    uint64_t counts[3];
    memcpy(counts, numbers, sizeof counts);
    if (!set_position(runner, counts) || !fill_logs(runner, numbers + sizeof counts)) {
        return false;
    }
    /* The first place is for the method's `self`. */
    PyObject *arguments[] = {NULL, PyLong_FromLongLong(counts[2] - runner->finished), runner->logs};
    size_t count = 2 | PY_VECTORCALL_ARGUMENTS_OFFSET;
    if (!arguments[1] || !succeeds(PyObject_Vectorcall(runner->method, arguments + 1, count, NULL))) {
        return false;
    }
    Py_DecRef(arguments[1]);
    bool has_changed = has_changed_logs(runner);
    if (has_changed && !note_changes(runner)) {
        return false;
    }
    if (has_changed || runner->logs->ob_refcnt > 1) {
        Py_DecRef(runner->logs);
        runner->logs = NULL;
    }
    return !PyList_Size(runner->writers) || succeeds(PyObject_CallNoArgs(runner->flush));
}

/* `fail` ends the plugin, so nothing is cleaned up after an error. */
static PyObject *run(PyObject *capsule, PyObject *packed) {
    Runner *runner = PyCapsule_GetPointer(capsule, NULL);
    char *bytes;
    long len;
    if (PyBytes_AsStringAndSize(packed, &bytes, &len) == 0 &&
        (has_known_names(runner, bytes, len) || learn_names(runner, packed)) &&
        call_hook(runner, bytes + runner->heading_len)) {
        return Py_NewRef(Py_None);
    }
    return PyObject_CallFunctionObjArgs(runner->fail, PyErr_GetRaisedException(), NULL);
}

/* A plugin makes only a few runners, so they and what they hold are never freed. */
PyObject *iteration_runner(PyObject *self, PyObject *arguments) {
    static PyMethodDef definition = {"run", run, METH_O};
    Runner *runner = calloc(1, sizeof(Runner));
    if (!runner) {
        return PyErr_NoMemory();
    }
    if (!PyArg_ParseTuple(arguments, "OiOOOOOO", &runner->method, &runner->finished, &runner->position,
                          &runner->writers, &runner->learn_names, &runner->note_changes,
                          &runner->flush, &runner->fail)) {
        return NULL;
    }
    Py_IncRef(arguments);
    PyObject *capsule = PyCapsule_New(runner, NULL, NULL);
    return capsule ? PyCMethod_New(&definition, capsule, NULL, NULL) : NULL;
}
