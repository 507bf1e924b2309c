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

/* The kernels that kernels.py has NumPy call. `size` is that of an element, and steps are in bytes.
 * One that returns 0 has left the work to NumPy. */
#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

typedef struct {
    char *data;
    long row_step, column_step;
} callbox_matrix;

void callbox_exp(long size, char *in, long in_step, char *out, long out_step, long count);
int callbox_matmul(long size, callbox_matrix left, callbox_matrix right, callbox_matrix out,
                   long rows, long depth, long columns);
int callbox_sort(long size, int is_float, void *start, long count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
