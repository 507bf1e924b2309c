/* A long list or dict of a plugin's state, as one byte string. Stored runs hold these, so the
 * format never changes. It is CBOR, with four additions:
 *
 * - Tag 6 comes before a list that is a tuple.
 * - Tag 7 + n comes before a number whose type is the nth of `kinds`.
 * - Tag 16 + n comes before the contents of an instance of the nth of `classes`: the items of a
 *   named tuple, or the attributes of a plain object.
 * - `undefined` stands for the next of the `others`, which the SDK stores in its usual way.
 *
 * A list, dict or object inside is packed only if nothing else refers to it. One that is shared must be
 * shared again after a resume, so it is among the others. */
#include "cbor.h"
#include "speedups.h"

enum { TUPLE_TAG = 6, FIRST_KIND_TAG = 7, FIRST_CLASS_TAG = 16, MAX_DEPTH = 12 };

typedef struct {
    Buffer bytes;
    PyObject *others, *kinds, *classes, *reading_type, *item_method, *weak_attribute;
    /* A float in this range may be a reading of the clock. */
    double since, now, first_reading;
} Packer;

static bool put_any(Packer *packer, PyObject *value, bool is_owned, int depth);

static inline void put_number(Packer *packer, PyObject *value) {
    double number = PyFloat_AsDouble(value);
    if (number >= packer->since && number <= packer->now && !packer->first_reading) {
        packer->first_reading = number;
    }
    put_float(&packer->bytes, number);
}

/* An item `is_owned` if there is only one way to reach it. */
static inline bool put_item(Packer *packer, PyObject *item, bool is_owned, int depth) {
    if (item->ob_type == &PyFloat_Type) {
        return put_number(packer, item), true;
    }
    return (item->ob_type == &PyUnicode_Type && put_text(&packer->bytes, item)) ||
           put_any(packer, item, is_owned && item->ob_refcnt == 1, depth + 1);
}

/* It runs no code of the plugin, so no container changes meanwhile. */
static bool put_contents(Packer *packer, PyObject *container, bool is_owned, int depth) {
    bool is_put = true, is_list = container->ob_type == &PyList_Type;
    PyObject *key, *item;
    if (container->ob_type == &PyDict_Type) {
        put_head(&packer->bytes, MAP, PyDict_Size(container));
        for (long at = 0; is_put && PyDict_Next(container, &at, &key, &item);) {
            is_put = put_item(packer, key, is_owned, depth) && put_item(packer, item, is_owned, depth);
        }
        return is_put;
    }
    bool is_tuple = !is_list && PyType_IsSubtype(container->ob_type, &PyTuple_Type);
    long count = (is_tuple ? PyTuple_Size : PyObject_Size)(container);
    put_head(&packer->bytes, LIST, count);
    if (is_list || is_tuple) {
        for (long at = 0; is_put && at < count; at++) {
            item = is_list ? PyList_GetItem(container, at) : PyTuple_GetItem(container, at);
            is_put = put_item(packer, item, is_owned, depth);
        }
        return is_put;
    }
    PyObject *items = count < 0 ? NULL : PyObject_GetIter(container);
    while (is_put && items && (item = PyIter_Next(items))) {
        /* The deque keeps it alive, and our reference would make it look shared. */
        Py_DecRef(item);
        is_put = put_item(packer, item, is_owned, depth);
    }
    Py_DecRef(items);
    return !PyErr_Occurred();
}

/* The attributes of a plain object, or NULL if anything else can reach them or refers to it weakly. */
static PyObject *private_attributes(Packer *packer, PyObject *object) {
    PyObject *weak = PyObject_GenericGetAttr(object, packer->weak_attribute);
    PyObject *attributes = weak == Py_None ? PyObject_GenericGetDict(object, NULL) : NULL;
    /* The object keeps them alive. */
    Py_DecRef(weak), Py_DecRef(attributes);
    if (!attributes) {
        return PyErr_Clear(), NULL;
    }
    return attributes->ob_type == &PyDict_Type && attributes->ob_refcnt == 1 ? attributes : NULL;
}

/* The place of a type in a tuple, or -1. */
static long place_of(PyObject *type, PyObject *types) {
    long at = PyTuple_Size(types) - 1;
    while (at >= 0 && PyTuple_GetItem(types, at) != type) at--;
    return at;
}

static bool put_any(Packer *packer, PyObject *value, bool is_owned, int depth) {
    Buffer *bytes = &packer->bytes;
    PyObject *type = value->ob_type;
    if ((type == &PyLong_Type && put_int(bytes, value)) || put_constant(bytes, value)) {
        return true;
    }
    if (type == &PyFloat_Type || type == packer->reading_type) {
        return put_number(packer, value), true;
    }
    if (depth < MAX_DEPTH && type == &PyTuple_Type) {
        put_head(bytes, TAG, TUPLE_TAG);
        return put_contents(packer, value, is_owned, depth);
    }
    if (depth < MAX_DEPTH && is_owned && (type == &PyList_Type || type == &PyDict_Type)) {
        return put_contents(packer, value, true, depth);
    }
    long at = depth < MAX_DEPTH ? place_of(type, packer->classes) : -1;
    if (at >= 0) {
        bool is_tuple = PyType_IsSubtype(type, &PyTuple_Type);
        PyObject *contents = is_tuple ? value : is_owned ? private_attributes(packer, value) : NULL;
        if (contents) {
            put_head(bytes, TAG, FIRST_CLASS_TAG + at);
            return put_contents(packer, contents, is_owned, depth);
        }
    }
    if ((at = place_of(type, packer->kinds)) >= 0) {
        put_head(bytes, TAG, FIRST_KIND_TAG + at);
        PyObject *plain = PyObject_VectorcallMethod(packer->item_method, &value, 1, NULL);
        bool is_put = plain && put_any(packer, plain, false, depth);
        return Py_DecRef(plain), is_put;
    }
    put_head(bytes, SIMPLE, UNDEFINED);
    return PyList_Append(packer->others, value) == 0;
}

PyObject *pack(PyObject *self, PyObject *arguments) {
    Packer packer = {0};
    PyObject *container, *packed = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!O!O(dd)", &container, &PyTuple_Type, &packer.kinds, &PyTuple_Type,
                          &packer.classes, &packer.reading_type, &packer.since, &packer.now)) {
        return NULL;
    }
    packer.others = PyList_New(0), packer.item_method = PyUnicode_InternFromString("item");
    packer.weak_attribute = PyUnicode_InternFromString("__weakref__");
    if (packer.others && packer.item_method && packer.weak_attribute && put_contents(&packer, container, true, 0)) {
        packed = packer.bytes.has_failed ? PyErr_NoMemory()
                                         : Py_BuildValue("y#Od", packer.bytes.data, packer.bytes.len,
                                                         packer.others, packer.first_reading);
    }
    free(packer.bytes.data), Py_DecRef(packer.others), Py_DecRef(packer.item_method), Py_DecRef(packer.weak_attribute);
    return packed;
}

enum { REMEMBERED_TEXTS = 256 };

typedef struct {
    Slice rest;
    PyObject *others, *kinds, *makers, *revive;
    long next_other;
    double since, now;
    /* Rows repeat their keys, and a string for each would double the memory that they take. */
    struct {
        Slice bytes;
        PyObject *text;
    } remembered[REMEMBERED_TEXTS];
} Unpacker;

static PyObject *take_text(Unpacker *unpacker, Head head) {
    Slice bytes = {unpacker->rest.data, head.number};
    if (bytes.len > 64 || bytes.len > unpacker->rest.len) {
        return take_scalar(&unpacker->rest, head);
    }
    uint32_t hash = 0;
    for (size_t at = 0; at < bytes.len; at++) hash = hash * 31 + bytes.data[at];
    __auto_type known = &unpacker->remembered[hash % REMEMBERED_TEXTS];
    if (known->text && known->bytes.len == bytes.len && !memcmp(known->bytes.data, bytes.data, bytes.len)) {
        unpacker->rest.data += bytes.len, unpacker->rest.len -= bytes.len;
    } else {
        Py_DecRef(known->text);
        known->bytes = bytes, known->text = take_scalar(&unpacker->rest, head);
    }
    return Py_IncRef(known->text), known->text;
}

/* Takes over the reference to `argument`, which may be NULL after an error. */
static PyObject *apply(PyObject *function, PyObject *argument) {
    PyObject *result = function && argument ? PyObject_CallFunctionObjArgs(function, argument, NULL) : NULL;
    return Py_DecRef(argument), result;
}

static PyObject *take_any(Unpacker *unpacker, int depth) {
    Head head;
    if (depth > 2 * MAX_DEPTH + 2 || !take_head(&unpacker->rest, &head)) {
        return malformed();
    }
    if (head.kind == TEXT) {
        return take_text(unpacker, head);
    }
    if (head.kind == TAG) {
        PyObject *inner = take_any(unpacker, depth + 1);
        if (head.number >= FIRST_CLASS_TAG) {
            return apply(PyTuple_GetItem(unpacker->makers, head.number - FIRST_CLASS_TAG), inner);
        }
        long kind = head.number - FIRST_KIND_TAG;
        return apply(head.number == TUPLE_TAG ? &PyTuple_Type : PyTuple_GetItem(unpacker->kinds, kind), inner);
    }
    if (head.kind == SIMPLE && head.code == UNDEFINED) {
        PyObject *other = PyList_GetItem(unpacker->others, unpacker->next_other++);
        return Py_IncRef(other), other;
    }
    if (head.kind != LIST && head.kind != MAP) {
        PyObject *scalar = take_scalar(&unpacker->rest, head);
        double number = scalar && scalar->ob_type == &PyFloat_Type ? PyFloat_AsDouble(scalar) : 0;
        return number >= unpacker->since && number <= unpacker->now ? apply(unpacker->revive, scalar) : scalar;
    }
    if (head.number > unpacker->rest.len) {
        return malformed();
    }
    PyObject *made = head.kind == LIST ? PyList_New(head.number) : PyDict_New();
    for (long at = 0; made && at < (long)head.number; at++) {
        PyObject *first = take_any(unpacker, depth + 1);
        if (!first || !(head.kind == LIST ? !PyList_SetItem(made, at, first)
                                          : add_entry(made, first, take_any(unpacker, depth + 1)))) {
            return Py_DecRef(made), NULL;
        }
    }
    return made;
}

PyObject *unpack(PyObject *self, PyObject *arguments) {
    Unpacker unpacker = {0};
    if (!PyArg_ParseTuple(arguments, "y#O!O!O!O(dd)", &unpacker.rest.data, &unpacker.rest.len,
                          &PyList_Type, &unpacker.others, &PyTuple_Type, &unpacker.kinds,
                          &PyTuple_Type, &unpacker.makers, &unpacker.revive, &unpacker.since, &unpacker.now)) {
        return NULL;
    }
    PyObject *container = take_any(&unpacker, 0);
    for (int at = 0; at < REMEMBERED_TEXTS; at++) Py_DecRef(unpacker.remembered[at].text);
    return container;
}
