#include "speedups.h"

#define FUNCTION(name) {#name, name, METH_VARARGS}

static PyMethodDef functions[] = {
    FUNCTION(put_state), FUNCTION(get_state), FUNCTION(set_weights),      FUNCTION(ask),
    FUNCTION(pack),      FUNCTION(unpack),    FUNCTION(iteration_runner), FUNCTION(handles),
    {0},
};

static PyModuleDef module = {.base = {1}, .name = "_speedups", .size = -1, .methods = functions};

__attribute__((visibility("default"))) PyObject *PyInit__speedups(void) {
    return define_block() ? PyModule_Create2(&module, PYTHON_ABI_VERSION) : NULL;
}
