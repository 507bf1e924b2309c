"""Changes NumPy's source so that its integers are 64 bits wide, as they are natively.

NumPy's default integer is as wide as a pointer, which is 32 bits in WebAssembly. A product of a few
counts would then overflow in silence. After these edits, everything that Python code sees is 64
bits wide. Inside NumPy's C code an index keeps its 32 bits, and is converted on its way in and out.
"""

from pathlib import Path

import edits
from edits import Edit

ARRAYS = "_core/src/multiarray"
UFUNCS = "_core/src/umath/ufunc_object.c"
LEGACY_RANDOM = "random/mtrand.pyx"
WIDEN = r"callbox_widen(\g<0>)"

DEFAULT_INTEGER = [
    # What a Python int becomes.
    Edit(f"{ARRAYS}/abstractdtypes.c", r"\bNPY_INTP\b", "NPY_INT64", 2),
    Edit(f"{ARRAYS}/abstractdtypes.c", "PyArray_IntpDType", "PyArray_Int64DType", 2),
    Edit(f"{ARRAYS}/convert_datatype.c", r"\bNPY_INTP\b", "NPY_INT64"),
    Edit(f"{ARRAYS}/multiarraymodule.c", "NPY_DEFAULT_INT", "NPY_INT64"),
    Edit(UFUNCS, r"(out_op\[i\]\) != )NPY_LONG", r"\1NPY_INT64"),
    Edit(UFUNCS, r"npy_intp( \*\)in = val;\s+dt = \w+\()NPY_INTP", r"npy_int64\1NPY_INT64"),
    Edit(UFUNCS, r"(\bdescr = PyArray_DescrFromType\()NPY_INTP", r"\1NPY_INT64"),
    # `dtype=int`, and `arange`.
    Edit(f"{ARRAYS}/descriptor.c", r"\bNPY_INTP\b", "NPY_INT64"),
    Edit(f"{ARRAYS}/ctors.c", r"\bNPY_INTP\b", "NPY_INT64"),
    # Sums and products.
    Edit(UFUNCS, r"typenum = NPY_(U?)INTP", r"typenum = NPY_\1INT64", 3),
    Edit(UFUNCS, r"(ITEMSIZE\(arr\) < sizeof\()npy_intp", r"\1npy_int64"),
    # `numpy.intp` and `numpy.int_`, in which NumPy's Python code counts.
    Edit(f"{ARRAYS}/arraytypes.c.src", r"(DescrFromType\(NPY_U?INT)P", r"\g<1>64", 2),
    # These two mean the narrow types that those names stood for.
    Edit("_core/strings.py", r"np\.intp", "np.int32", 3),
    Edit("lib/_histograms_impl.py", r"np\.int_: np\.uint", "np.long: np.ulong"),
]

INDICES_OUT = [
    Edit(
        f"{ARRAYS}/methods.c",
        r"_PyArray_ArgM..WithKeepdims\(.*\);",
        r"\g<0> if (out == NULL) ret = callbox_widen(ret);",
        2,
    ),
    Edit(f"{ARRAYS}/methods.c", r"PyArray_(ArgSort|ArgPartition|Nonzero)\(self.*\)", WIDEN, 3),
    Edit(f"{ARRAYS}/methods.c", r"PyArray_SearchSorted\(.*?\)", WIDEN),
    Edit(f"{ARRAYS}/multiarraymodule.c", r"PyArray_(Nonzero\(arr|LexSort\(obj).*?\)", WIDEN, 2),
    Edit(f"{ARRAYS}/multiarraymodule.c", r"PyArray_Scalar\(&count.*\)", WIDEN),
    # `bincount`, `ravel_multi_index` and `unravel_index`.
    Edit(f"{ARRAYS}/compiled_base.c", r"(?<=return )(\(PyObject \*\)ans|ret_tuple)", WIDEN, 3),
    Edit(f"{ARRAYS}/compiled_base.c", r"PyArray_Return\(ret\)", WIDEN),
]

# NumPy refuses to narrow these arguments, since on other platforms it never has to.
ANY_INTEGER = "NPY_ARRAY_SAME_KIND_CASTING"
INDICES_IN = [
    Edit(
        f"{ARRAYS}/item_selection.c",
        r"PyArray_ContiguousFromAny\((\w+),\s+NPY_INTP, (\d, \d)\)",
        rf"PyArray_FROMANY(\1, NPY_INTP, \2, NPY_ARRAY_DEFAULT | {ANY_INTEGER})",
        2,
    ),
    Edit(
        f"{ARRAYS}/item_selection.c",
        r"PyArray_FROM_OT(\(.*, NPY_INTP)\)",
        rf"PyArray_FROM_OTF\1, {ANY_INTEGER})",
    ),
    Edit(f"{ARRAYS}/item_selection.c", r"FromArray\(ap3,\s+.*,", rf"\g<0> {ANY_INTEGER} |"),
    Edit(f"{ARRAYS}/calculation.c", r"FromArray\(out,\s+.*INTP\),", r"\g<0> NPY_ARRAY_FORCECAST |"),
    Edit(UFUNCS, r"indtype, 1, 1, NPY_ARRAY_CARRAY", rf"\g<0> | {ANY_INTEGER}"),
]

# `numpy.random.randint` and its kin give C's `long`.
RANDOM_INTEGERS = [
    Edit(LEGACY_RANDOM, r'np\.dtype\("long"\)', "np.dtype(np.int64)"),
    Edit(LEGACY_RANDOM, r"(astype\(|dtype=)'l'", r"\1np.int64", 2),
    Edit(LEGACY_RANDOM, r"(astype\(|found = .*|result_type\(x, )np\.long", r"\1np.int64", 3),
    Edit(LEGACY_RANDOM, r"FROM_OTF\(n, np\.NPY_INTP", "FROM_OTF(n, np.NPY_INT64"),
    Edit(LEGACY_RANDOM, r"<np\.npy_intp\*>(?=np\.PyArray_MultiIter_DATA)", "<int64_t*>"),
    Edit(
        LEGACY_RANDOM,
        r"return (randoms|multin)(?=\s+(_dp = |def negative_binomial|def dirichlet))",
        r"\g<0>.astype(np.int64)",
        3,
    ),
]


def apply(package: Path) -> None:
    """Edits the folder `numpy` of an unpacked sdist."""
    edits.make([*DEFAULT_INTEGER, *INDICES_OUT, *INDICES_IN, *RANDOM_INTEGERS], package)
    with open(package / ARRAYS / "methods.c", "a", encoding="utf-8") as methods:
        methods.write(Path(__file__).with_name("widen.c").read_text("utf-8"))
