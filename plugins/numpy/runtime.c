/* What NumPy needs of C and C++ that WASI's libraries lack. It is linked into every module. */
#include <stdio.h>
#include <stdlib.h>

#define HIDDEN __attribute__((visibility("hidden")))

/* WebAssembly has no floating-point status flags. NumPy raises some itself, though, which is how
 * `linalg` tells `numpy._core` of a singular matrix. So all modules share this one variable. */
__attribute__((weak, visibility("default"))) int callbox_float_flags;

HIDDEN int feraiseexcept(int flags) {
    callbox_float_flags |= flags;
    return 0;
}

HIDDEN int feclearexcept(int flags) {
    callbox_float_flags &= ~flags;
    return 0;
}

HIDDEN int fetestexcept(int flags) {
    return callbox_float_flags & flags;
}

/* There are no C++ exceptions, so throwing one ends the plugin. */
HIDDEN void *__cxa_allocate_exception(size_t size) {
    fputs("NumPy's native code threw a C++ exception\n", stderr);
    abort();
}

HIDDEN void __cxa_throw(void *exception, void *type, void *(*destroy)(void *)) {
    abort();
}
