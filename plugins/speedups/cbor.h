/* The scalars of CBOR (RFC 8949), as host/core/src/cbor.rs has them. */
#pragma once
#include "python.h"

enum { UNSIGNED, NEGATIVE, BYTES, TEXT, LIST, MAP, TAG, SIMPLE };
enum { FALSE = 20, TRUE, NONE, UNDEFINED, FLOAT = 27 };

typedef struct {
    char *data;
    size_t len, capacity;
    /* Once memory has run out, writes do nothing. So only the last step needs to check. */
    bool has_failed;
} Buffer;

static __attribute__((noinline)) bool grow(Buffer *buffer, size_t more) {
    uint64_t capacity = (uint64_t)buffer->len * 3 / 2 + more + 256;
    char *data = buffer->has_failed || capacity > INT32_MAX ? NULL : realloc(buffer->data, capacity);
    if (data) {
        buffer->data = data, buffer->capacity = capacity;
    }
    buffer->has_failed = !data;
    return data;
}

static inline bool reserve(Buffer *buffer, size_t more) {
    return buffer->capacity - buffer->len >= more || grow(buffer, more);
}

static inline void put(Buffer *buffer, const void *bytes, size_t len) {
    if (!reserve(buffer, len)) {
        return;
    }
    char *to = buffer->data + buffer->len;
    const char *from = bytes;
    buffer->len += len;
    /* `memcpy` is a call to the host, and most strings are short keys. Two copies may overlap. */
    if (len >= 8 && len <= 16) {
        memcpy(to, from, 8), memcpy(to + len - 8, from + len - 8, 8);
    } else if (len >= 4 && len < 8) {
        memcpy(to, from, 4), memcpy(to + len - 4, from + len - 4, 4);
    } else {
        memcpy(to, from, len);
    }
}

/* The first byte, and then the last `len` bytes of `number`. */
static inline void put_coded(Buffer *buffer, int kind, int code, uint64_t number, int len) {
    if (reserve(buffer, 9)) {
        char *to = buffer->data + buffer->len;
        buffer->len += 1 + len;
        *to = kind << 5 | code;
        if (len) {
            uint64_t big_endian = __builtin_bswap64(number << (64 - 8 * len));
            memcpy(to + 1, &big_endian, 8);
        }
    }
}

static inline void put_head(Buffer *buffer, int kind, uint64_t number) {
    if (number < 24) {
        put_coded(buffer, kind, number, 0, 0);
    } else {
        int size = (number > UINT8_MAX) + (number > UINT16_MAX) + (number > UINT32_MAX);
        put_coded(buffer, kind, 24 + size, number, 1 << size);
    }
}

static inline void put_float(Buffer *buffer, double number) {
    uint64_t bits;
    memcpy(&bits, &number, 8);
    put_coded(buffer, SIMPLE, FLOAT, bits, 8);
}

/* Each of these three says whether it could write the value, and leaves no exception. */

static inline bool put_constant(Buffer *buffer, PyObject *value) {
    int code = value == Py_None ? NONE : value == Py_True ? TRUE : value == Py_False ? FALSE : 0;
    return code && (put_head(buffer, SIMPLE, code), true);
}

static inline bool put_int(Buffer *buffer, PyObject *value) {
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow) {
        put_head(buffer, number < 0 ? NEGATIVE : UNSIGNED, number < 0 ? ~number : number);
        return true;
    }
    uint64_t large = PyLong_AsUnsignedLongLong(value);
    return PyErr_Occurred() ? (PyErr_Clear(), false) : (put_head(buffer, UNSIGNED, large), true);
}

static inline bool put_text(Buffer *buffer, PyObject *value) {
    long len;
    const char *text = PyUnicode_AsUTF8AndSize(value, &len);
    if (!text) {
        return PyErr_Clear(), false;
    }
    put_head(buffer, TEXT, len);
    put(buffer, text, len);
    return true;
}

typedef struct {
    char *data;
    size_t len;
} Slice;

typedef struct {
    int kind, code;
    uint64_t number;
} Head;

static inline PyObject *malformed(void) {
    return PyErr_Format(PyExc_ValueError, "a stored value is malformed");
}

/* A length or a count that it accepts is less than 2 GiB. */
static inline bool take_head(Slice *from, Head *head) {
    if (!from->len) {
        return false;
    }
    const uint8_t *bytes = (uint8_t *)from->data;
    head->kind = bytes[0] >> 5, head->code = bytes[0] & 31;
    size_t len = head->code < 24 ? 0 : 1 << (head->code - 24);
    if (head->code > 27 || from->len <= len) {
        return false;
    }
    head->number = len ? 0 : head->code;
    for (size_t at = 1; at <= len; at++) head->number = head->number << 8 | bytes[at];
    from->data += 1 + len, from->len -= 1 + len;
    return head->kind < BYTES || head->kind == SIMPLE || head->number <= INT32_MAX;
}

static inline PyObject *take_scalar(Slice *from, Head head) {
    if (head.kind == BYTES || head.kind == TEXT) {
        if (head.number > from->len) {
            return malformed();
        }
        const char *start = from->data;
        from->data += head.number, from->len -= head.number;
        return (head.kind == TEXT ? PyUnicode_FromStringAndSize : PyBytes_FromStringAndSize)(start, head.number);
    }
    if (head.kind == UNSIGNED) {
        return PyLong_FromUnsignedLongLong(head.number);
    }
    if (head.kind == NEGATIVE) {
        return PyLong_FromLongLong(~head.number);
    }
    double number;
    switch (head.kind == SIMPLE ? head.code : 0) {
    case FALSE: return Py_NewRef(Py_False);
    case TRUE: return Py_NewRef(Py_True);
    case NONE: return Py_NewRef(Py_None);
    case FLOAT: return memcpy(&number, &head.number, 8), PyFloat_FromDouble(number);
    default: return malformed();
    }
}

/* Takes over both references, either of which may be NULL after an error. */
static inline bool add_entry(PyObject *dict, PyObject *key, PyObject *value) {
    bool is_added = key && value && PyDict_SetItem(dict, key, value) == 0;
    Py_DecRef(key), Py_DecRef(value);
    return is_added;
}
