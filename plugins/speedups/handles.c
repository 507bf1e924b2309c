/* The WIT's interface `handles`. Its generated bindings take a quarter of the time of an operation.
 *
 * In Python an item is a plain value, or a tuple that starts with its case's name and its payload. */
#include "cbor.h"
#include "speedups.h"

/* In the order of the WIT. */
enum { NULL_ITEM, BOOLEAN, INTEGER, REAL, TEXT_ITEM, BYTES_ITEM, OBJECT, SEQUENCE, TUPLE, MAPPING, SPECIAL };
static const char *const CASES[] = {"object", "sequence", "tuple", "mapping", "special", NULL};
static const char *const FORMS[] = {"slice", "ellipsis", "set",    "array",   "named-tuple", "member", "iterator",
                                    "copy",  "receiver", "raised", "refused", "denied",      NULL};
static const char *const RESTRICTIONS[] = {"repeat", "saved", NULL};

/* As the canonical ABI lays it out. */
typedef struct {
    uint8_t kind;
    union {
        uint8_t byte;
        uint32_t count;
        uint64_t number;
        double real;
        Slice slice;
    };
} Item;

#define IMPORT(name) __attribute__((import_module("callbox:plugin/handles@0.1.1"), import_name(name)))
#define SPAN(name) const void *name, size_t name##_len
IMPORT("root") void host_root(SPAN(name), Slice *);
IMPORT("library") void host_library(SPAN(path), Slice *);
IMPORT("source") void host_source(SPAN(module), Slice *);
IMPORT("describe") void host_describe(uint32_t number, Slice *);
IMPORT("get") void host_get(uint64_t target, SPAN(name), Slice *);
IMPORT("set") void host_set(uint64_t target, SPAN(name), SPAN(value), Slice *);
IMPORT("call") void host_call(uint64_t target, SPAN(method), SPAN(arguments), SPAN(keywords), SPAN(released), Slice *);
IMPORT("release") void host_release(SPAN(released), Slice *);
IMPORT("save") void host_save(uint64_t target, Slice *);
IMPORT("load") void host_load(SPAN(saved), Slice *);
IMPORT("restrict") void host_restrict(uint32_t restriction, Slice *);

/* The functions named `lower_...` borrow from their value, and leave an exception if they fail. */

static bool lower_text(PyObject *text, void *slice) {
    long len;
    const char *data = PyUnicode_AsUTF8AndSize(text, &len);
    *(Slice *)slice = (Slice){(char *)data, len};
    return data;
}

static bool lower_handle(PyObject *handle, void *number) {
    return (*(uint64_t *)number = PyLong_AsUnsignedLongLong(handle)) != UINT64_MAX || !PyErr_Occurred();
}

static bool lower_name(PyObject *name, const char *const *names, uint8_t *index) {
    Slice text;
    if (!lower_text(name, &text)) {
        return false;
    }
    for (*index = 0; names[*index]; ++*index) {
        if (!strcmp(text.data, names[*index])) return true;
    }
    return PyErr_Format(PyExc_ValueError, "%R names nothing in the WIT", name);
}

static bool lower_pair(PyObject *pair, Item *item) {
    PyObject *payload = PyTuple_GetItem(pair, 1);
    if (!payload || !lower_name(PyTuple_GetItem(pair, 0), CASES, &item->kind)) {
        return false;
    }
    item->kind += OBJECT;
    /* A count is the low half of `number`. */
    return item->kind == SPECIAL ? lower_name(payload, FORMS, &item->byte) : lower_handle(payload, &item->number);
}

static bool lower_item(PyObject *value, void *place) {
    Item *item = place;
    PyObject *type = value->ob_type;
    if (type == &PyTuple_Type) {
        return lower_pair(value, item);
    } else if (type == &PyFloat_Type) {
        *item = (Item){REAL, .real = PyFloat_AsDouble(value)};
    } else if (type == &PyLong_Type) {
        int has_overflowed;
        *item = (Item){INTEGER, .number = PyLong_AsLongLongAndOverflow(value, &has_overflowed)};
        return !has_overflowed || PyErr_Format(PyExc_ValueError, "%R does not fit in 64 bits", value);
    } else if (value == Py_None || value == Py_True || value == Py_False) {
        *item = (Item){value == Py_None ? NULL_ITEM : BOOLEAN, .byte = value == Py_True};
    } else if (type == &PyBytes_Type) {
        item->kind = BYTES_ITEM;
        return !PyBytes_AsStringAndSize(value, &item->slice.data, (long *)&item->slice.len);
    } else {
        item->kind = TEXT_ITEM;
        return lower_text(value, &item->slice);
    }
    return true;
}

typedef struct {
    void *data;
    size_t count;
    /* Most lists fit here, and need no allocation. */
    Item few[8];
} Lowered;

#define EMPTY(list) Lowered list; list.data = list.few, list.count = 0
#define SPREAD(list) list.data, list.count

static bool lower_list(PyObject *list, Lowered *to, size_t size, bool (*lower)(PyObject *, void *)) {
    long count = PyList_Size(list);
    if (count > (long)(sizeof to->few / size) && !(to->data = calloc(count, size))) {
        return PyErr_NoMemory();
    }
    for (to->count = 0; (long)to->count < count; to->count++) {
        if (!lower(PyList_GetItem(list, to->count), (char *)to->data + to->count * size)) return false;
    }
    return count >= 0;
}

static void free_list(Lowered *list) {
    if (list->data != list->few) free(list->data);
}

static PyObject *pair(uint8_t kind, PyObject *payload) {
    static PyObject *names[SPECIAL + 1];
    if (!names[kind]) names[kind] = PyUnicode_InternFromString(CASES[kind - OBJECT]);
    PyObject *made = payload && names[kind] ? PyTuple_Pack(2, names[kind], payload) : NULL;
    return Py_DecRef(payload), made;
}

static PyObject *lift_item(Item item) {
    switch (item.kind) {
    case NULL_ITEM: return Py_NewRef(Py_None);
    case BOOLEAN: return Py_NewRef(item.byte ? Py_True : Py_False);
    case INTEGER: return PyLong_FromLongLong(item.number);
    case REAL: return PyFloat_FromDouble(item.real);
    case TEXT_ITEM: return PyUnicode_FromStringAndSize(item.slice.data, item.slice.len);
    case BYTES_ITEM: return PyBytes_FromStringAndSize(item.slice.data, item.slice.len);
    case OBJECT: return pair(OBJECT, PyLong_FromUnsignedLongLong(item.number));
    case SPECIAL: return pair(SPECIAL, PyUnicode_InternFromString(FORMS[item.byte]));
    default: return pair(item.kind, PyLong_FromUnsignedLongLong(item.count));
    }
}

/* It frees what the host has allocated. */
static PyObject *lift(Slice answer) {
    PyObject *list = PyList_New(answer.len);
    for (size_t at = 0; at < answer.len; at++) {
        Item item = ((Item *)answer.data)[at];
        PyObject *value = list ? lift_item(item) : NULL;
        if (!value || PyList_SetItem(list, at, value)) Py_DecRef(list), list = NULL;
        if ((item.kind == TEXT_ITEM || item.kind == BYTES_ITEM) && item.slice.len) free(item.slice.data);
    }
    if (answer.len) free(answer.data);
    return list;
}

/* Defines a function of the module. `given` has its arguments, and `ask` calls the host if they are
 * `valid`. */
#define VERB(name, count, valid, ask)                                                            \
    static PyObject *verb_##name(PyObject *self, PyObject *const *given, long given_count) {     \
        if (given_count != count) return PyErr_Format(PyExc_TypeError, "it takes %d arguments", count); \
        __attribute__((unused)) uint64_t target;                                                 \
        __attribute__((unused)) uint8_t index;                                                   \
        __attribute__((unused)) Slice text;                                                      \
        EMPTY(items); EMPTY(names); EMPTY(released);                                             \
        Slice answer;                                                                            \
        PyObject *result = (valid) ? ((ask), lift(answer)) : NULL;                               \
        return free_list(&items), free_list(&names), free_list(&released), result;               \
    }
#define TARGET lower_handle(given[0], &target)
#define TEXT_AT(at) lower_text(given[at], &text)
#define ITEMS_AT(at) lower_list(given[at], &items, sizeof(Item), lower_item)
#define NAMES_AT(at) lower_list(given[at], &names, sizeof(Slice), lower_text)
/* The list is emptied here, where the collector cannot add to it meanwhile. */
#define RELEASED_AT(at)                                                  \
    (lower_list(given[at], &released, sizeof(uint64_t), lower_handle) && \
     (!released.count || !PyList_SetSlice(given[at], 0, released.count, NULL)))

VERB(root, 1, TEXT_AT(0), host_root(text.data, text.len, &answer))
VERB(library, 1, TEXT_AT(0), host_library(text.data, text.len, &answer))
VERB(source, 1, TEXT_AT(0), host_source(text.data, text.len, &answer))
VERB(describe, 1, TARGET, host_describe(target, &answer))
VERB(get, 2, TARGET && TEXT_AT(1), host_get(target, text.data, text.len, &answer))
VERB(set, 3, TARGET && TEXT_AT(1) && ITEMS_AT(2), host_set(target, text.data, text.len, SPREAD(items), &answer))
VERB(call, 5, TARGET && TEXT_AT(1) && ITEMS_AT(2) && NAMES_AT(3) && RELEASED_AT(4),
     host_call(target, text.data, text.len, SPREAD(items), SPREAD(names), SPREAD(released), &answer))
VERB(release, 1, RELEASED_AT(0), host_release(SPREAD(released), &answer))
VERB(save, 1, TARGET, host_save(target, &answer))
VERB(load, 1, ITEMS_AT(0), host_load(SPREAD(items), &answer))
VERB(restrict, 1, lower_name(given[0], RESTRICTIONS, &index), host_restrict(index, &answer))

#define METHOD(name) {#name, (Function *)verb_##name, METH_FASTCALL}

PyObject *handles(PyObject *self, PyObject *arguments) {
    static PyMethodDef verbs[] = {
        METHOD(root), METHOD(library), METHOD(source), METHOD(describe), METHOD(get),      METHOD(set),
        METHOD(call), METHOD(release), METHOD(save),   METHOD(load),     METHOD(restrict), {0},
    };
    static PyModuleDef module = {.base = {1}, .name = "handles", .size = -1, .methods = verbs};
    return PyModule_Create2(&module, PYTHON_ABI_VERSION);
}
