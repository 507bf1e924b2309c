
/* This is added to the end of NumPy's methods.c: see int64.py. */

/* Turns 32-bit indices or counts, or a tuple of them, into 64-bit ones. It takes over the reference
 * to `result`, and passes on anything else, an error included. */
PyObject *callbox_widen(PyObject *result) {
    if (result == NULL) {
        return NULL;
    }
    if (PyTuple_CheckExact(result)) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(result); i++) {
            PyObject *item = callbox_widen(Py_NewRef(PyTuple_GET_ITEM(result, i)));
            if (item == NULL || PyTuple_SetItem(result, i, item) < 0) {
                Py_DECREF(result);
                return NULL;
            }
        }
        return result;
    }
    int is_narrow = PyArray_Check(result) ? PyArray_TYPE((PyArrayObject *)result) == NPY_INTP
                                          : PyArray_IsScalar(result, Long);
    if (is_narrow) {
        Py_SETREF(result, PyObject_CallMethod(result, "astype", "s", "int64"));
    }
    return result;
}
