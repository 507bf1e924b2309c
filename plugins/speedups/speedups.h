/* The module `_speedups`: the loops of the Python interpreter that are too slow in Python.
 * plugins/interpreter/_speedups.pyi says what each function does. */
#pragma once
#include "python.h"

typedef PyObject *Function(PyObject *self, PyObject *arguments);

/* host.c */
Function put_state, get_state, set_weights, ask;
bool define_block(void);
/* long.c */
Function pack, unpack;
/* iterations.c */
Function iteration_runner;
/* handles.c */
Function handles;
