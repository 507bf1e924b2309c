"""Has NumPy call our kernels, where natively it calls BLAS or its own code for x86 and Arm."""

from edits import Edit

SOURCES = "exp.cpp", "matmul.cpp", "sort.cpp"

EXP = """
#define CALLBOX_IS_exp 1
#define CALLBOX_IS_log 0
#if CALLBOX_IS_@func@
    callbox_exp(sizeof({}), args[0], steps[0], args[1], steps[1], dimensions[0]);
    return;
#endif"""

MATMUL = """
#if !@IS_COMPLEX@ && !@IS_HALF@
    if ((NPY_@TYPE@ == NPY_FLOAT || NPY_@TYPE@ == NPY_DOUBLE) &&
            callbox_matmul(sizeof(@typ@), (callbox_matrix){_ip1, is1_m, is1_n},
                           (callbox_matrix){_ip2, is2_n, is2_p},
                           (callbox_matrix){_op, os_m, os_p}, dm, dn, dp)) {
        return;
    }
#endif"""

DOT = """
#define MATRIX(of) (callbox_matrix){PyArray_BYTES(of), PyArray_STRIDE(of, 0), PyArray_STRIDE(of, 1)}
    if ((typenum == NPY_FLOAT || typenum == NPY_DOUBLE) &&
            PyArray_NDIM(ap1) == 2 && PyArray_NDIM(ap2) == 2 &&
            callbox_matmul(os, MATRIX(ap1), MATRIX(ap2), MATRIX(out_buf),
                           dimensions[0], l, dimensions[1])) {
        it1->index = it1->size;
    }"""

EXPONENTS = "_core/src/umath/loops_exponent_log.dispatch.c.src"
SORT = r"if \(quicksort_dispatch\(\(npy_({}) \*\)start, n\)"

EDITS = [
    Edit(EXPONENTS, r"CURFX\(FLOAT_@func@\)\s+\(char .*\s+\{", r"\g<0>" + EXP.format("float")),
    Edit(EXPONENTS, r"CURFX\(DOUBLE_@func@\)\s+\(char .*\s+\{", r"\g<0>" + EXP.format("double")),
    Edit(
        "_core/src/umath/matmul.c.src",
        r"@TYPE@_matmul_inner_noblas\(void[^{]*\{",
        rf"\g<0>{MATMUL}",
    ),
    # `dot` has a loop of its own, which goes on until `it1` has come to its end.
    Edit(
        "_core/src/multiarray/multiarraymodule.c",
        r"NPY_BEGIN_THREADS_DESCR\(PyArray_DESCR\(ap2\)\);(?=\s+while \(it1->index)",
        rf"\g<0>{DOT}",
    ),
    Edit(
        "_core/src/npysort/quicksort.cpp",
        SORT.format("int|long|longlong"),
        r"if (callbox_sort(sizeof(npy_\1), false, start, n)",
        3,
    ),
    Edit(
        "_core/src/npysort/quicksort.cpp",
        SORT.format("float|double"),
        r"if (callbox_sort(sizeof(npy_\1), true, start, n)",
        2,
    ),
]
