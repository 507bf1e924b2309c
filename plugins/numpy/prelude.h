/* Comes before every source file, so that it matches the libraries in componentize-py. */
#define _WASI_EMULATED_GETPID 1
#define _WASI_EMULATED_MMAN 1
#define _WASI_EMULATED_PROCESS_CLOCKS 1
#define _WASI_EMULATED_SIGNAL 1

#undef _LIBCPP_ABI_NAMESPACE
#undef _LIBCPP_ABI_VERSION
#define _LIBCPP_ABI_NAMESPACE __2
#define _LIBCPP_ABI_VERSION 2

/* The floating-point status flags in runtime.c. */
#define FE_INVALID 1
#define FE_DIVBYZERO 4
#define FE_OVERFLOW 8
#define FE_UNDERFLOW 16
#define FE_INEXACT 32

/* In widen.c. */
struct _object *callbox_widen(struct _object *result);
