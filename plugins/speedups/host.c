/* The WIT's interface `packed`. Long byte strings pass by address, so no array is copied in here. */
#include "cbor.h"
#include "speedups.h"

/* A byte string of this length is a piece of its own. */
enum { LONG_BYTES = 4096 };
/* The host allows less, and says so. This only keeps a cycle from overflowing the stack. */
enum { MAX_DEPTH = 64 };

/* What the host writes for an `option` or a `result`, as the canonical ABI lays it out. */
typedef struct {
    uint8_t is_second_case;
    union {
        struct {
            Slice *pieces;
            size_t count;
        };
        struct {
            uint8_t cause;
            Slice message;
        };
    };
} Reply;

#define IMPORT(name) __attribute__((import_module("callbox:plugin/packed@0.1.1"), import_name(name)))
IMPORT("put-state") void host_put_state(const char *name, size_t len, Slice *pieces, size_t count);
IMPORT("get-state") void host_get_state(const char *name, size_t len, Reply *);
IMPORT("set-weights") void host_set_weights(Slice *pieces, size_t count, Reply *);
IMPORT("ask") void host_ask(const char *topic, size_t len, Slice *pieces, size_t count, Reply *);

/* The host calls this for the memory that it returns a list in. `malloc` aligns for any type. */
__attribute__((export_name("cabi_realloc"))) void *cabi_realloc(void *old, size_t old_len, size_t alignment, size_t len) {
    void *made = len ? realloc(old_len ? old : NULL, len) : (void *)alignment;
    return made ? made : (abort(), NULL);
}

/* Memory that the host has filled, as a writable buffer. */
typedef struct {
    PyObject base;
    Slice memory;
} Block;

static PyObject *block_type;

static int show_block(PyObject *block, Py_buffer *view, int flags) {
    Slice memory = ((Block *)block)->memory;
    return PyBuffer_FillInfo(view, block, memory.data, memory.len, false, flags);
}

static void free_block(PyObject *block) {
    free(((Block *)block)->memory.data);
    PyObject_Free(block);
    Py_DecRef(block_type);
}

bool define_block(void) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, show_block}, {Py_tp_dealloc, free_block}, {0}};
    static PyType_Spec spec = {"_speedups.Block", sizeof(Block), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (block_type = PyType_FromSpec(&spec));
}

/* A value on its way to the host. It borrows the value's long byte strings. */
typedef struct {
    Buffer bytes;
    /* Slices. While `bytes` may still move, a slice of that has only its length. */
    Buffer pieces;
    size_t cut;
} Outgoing;

static void end_piece(Outgoing *out) {
    if (out->bytes.len > out->cut) {
        put(&out->pieces, &(Slice){NULL, out->bytes.len - out->cut}, sizeof(Slice));
        out->cut = out->bytes.len;
    }
}

static bool put_bytes(Outgoing *out, PyObject *value) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, 0) < 0) {
        return false;
    }
    put_head(&out->bytes, BYTES, view.len);
    if (view.len < LONG_BYTES) {
        put(&out->bytes, view.buf, view.len);
    } else {
        end_piece(out);
        put(&out->pieces, &(Slice){view.buf, view.len}, sizeof(Slice));
    }
    PyBuffer_Release(&view);
    return true;
}

static bool is_a(PyObject *value, PyObject *type) {
    return value->ob_type == type || PyType_IsSubtype(value->ob_type, type);
}

static bool refuse(PyObject *value) {
    return PyErr_Format(PyExc_TypeError, "%R cannot be passed to the host; use numbers, text, lists and dicts", value);
}

/* It runs no Python code, so nothing that it has borrowed can go away. */
static bool put_value(Outgoing *out, PyObject *value, int depth) {
    Buffer *bytes = &out->bytes;
    if (put_constant(bytes, value)) {
        return true;
    } else if (is_a(value, &PyFloat_Type)) {
        return put_float(bytes, PyFloat_AsDouble(value)), true;
    } else if (is_a(value, &PyUnicode_Type)) {
        return put_text(bytes, value) || refuse(value);
    } else if (is_a(value, &PyLong_Type)) {
        return put_int(bytes, value) || refuse(value);
    } else if (is_a(value, &PyBytes_Type) || value->ob_type == &PyMemoryView_Type) {
        return put_bytes(out, value);
    } else if (depth == MAX_DEPTH) {
        return PyErr_Format(PyExc_TypeError, "a value nests too deep to be passed to the host");
    } else if (is_a(value, &PyDict_Type)) {
        put_head(bytes, MAP, PyDict_Size(value));
        PyObject *key, *item;
        for (long at = 0; PyDict_Next(value, &at, &key, &item);) {
            if (!is_a(key, &PyUnicode_Type) || !put_text(bytes, key)) return refuse(value);
            if (!put_value(out, item, depth + 1)) return false;
        }
        return true;
    }
    bool is_list = is_a(value, &PyList_Type);
    if (!is_list && !is_a(value, &PyTuple_Type)) {
        return refuse(value);
    }
    long count = (is_list ? PyList_Size : PyTuple_Size)(value);
    put_head(bytes, LIST, count);
    for (long at = 0; at < count; at++) {
        if (!put_value(out, (is_list ? PyList_GetItem : PyTuple_GetItem)(value, at), depth + 1)) return false;
    }
    return true;
}

#define PIECES(out) (Slice *)(out).pieces.data, (out).pieces.len / sizeof(Slice)

static void release(Outgoing *out) { free(out->bytes.data), free(out->pieces.data); }

/* If it succeeds, `out` must be released. */
static bool encode(Outgoing *out, PyObject *value) {
    *out = (Outgoing){0};
    bool is_put = put_value(out, value, 0);
    end_piece(out);
    if (!is_put || ((out->bytes.has_failed || out->pieces.has_failed) && !PyErr_NoMemory())) {
        return release(out), false;
    }
    char *next = out->bytes.data;
    for (Slice *piece = (Slice *)out->pieces.data; (char *)piece < out->pieces.data + out->pieces.len; piece++) {
        if (!piece->data) {
            piece->data = next, next += piece->len;
        }
    }
    return true;
}

/* A value from the host. Each piece is freed once it has been read, unless a block takes it. */
typedef struct {
    Slice rest;
    char *current;
    Slice *next, *end;
    bool makes_blocks;
} Incoming;

static void next_piece(Incoming *in) {
    if (in->next < in->end) {
        free(in->current);
        in->rest = *in->next++, in->current = in->rest.data;
    }
}

static PyObject *take_value(Incoming *in, bool is_array_data) {
    Head head;
    if (!in->rest.len) next_piece(in);
    if (!take_head(&in->rest, &head)) {
        return malformed();
    }
    if (head.kind == BYTES && head.number >= LONG_BYTES) {
        next_piece(in);
        if (is_array_data) {
            Block *block = (Block *)PyType_GenericAlloc(block_type, 0);
            if (block) {
                block->memory = in->rest, in->rest.len = 0, in->current = NULL;
            }
            return (PyObject *)block;
        }
    }
    if (head.kind != LIST && head.kind != MAP) {
        return take_scalar(&in->rest, head);
    }
    PyObject *made = head.kind == LIST ? PyList_New(head.number) : PyDict_New();
    for (long at = 0; made && at < (long)head.number; at++) {
        PyObject *first = take_value(in, false);
        bool is_array = first && head.kind == MAP && in->makes_blocks && PyDict_GetItemString(made, "$array");
        if (!first || !(head.kind == LIST ? !PyList_SetItem(made, at, first)
                                          : add_entry(made, first, take_value(in, is_array)))) {
            return Py_DecRef(made), NULL;
        }
    }
    return made;
}

static PyObject *decode(Reply reply, bool makes_blocks) {
    Incoming in = {.next = reply.pieces, .end = reply.pieces + reply.count, .makes_blocks = makes_blocks};
    PyObject *value = take_value(&in, false);
    while (in.next < in.end) next_piece(&in);
    free(in.current), free(reply.pieces);
    return value;
}

static PyObject *raise(Reply reply) {
    PyObject *kinds[] = {PyExc_PermissionError, PyExc_ValueError, PyExc_OSError};
    PyObject *message = PyUnicode_FromStringAndSize(reply.message.data, reply.message.len);
    if (message) PyErr_SetObject(kinds[reply.cause], message);
    if (reply.message.len) free(reply.message.data);
    return Py_DecRef(message), NULL;
}

PyObject *put_state(PyObject *self, PyObject *arguments) {
    Slice name;
    PyObject *value;
    Outgoing out;
    if (!PyArg_ParseTuple(arguments, "s#O", &name.data, &name.len, &value) || !encode(&out, value)) {
        return NULL;
    }
    host_put_state(name.data, name.len, PIECES(out));
    return release(&out), Py_NewRef(Py_None);
}

PyObject *get_state(PyObject *self, PyObject *arguments) {
    Slice name;
    Reply reply;
    if (!PyArg_ParseTuple(arguments, "s#", &name.data, &name.len)) {
        return NULL;
    }
    host_get_state(name.data, name.len, &reply);
    return reply.is_second_case ? decode(reply, false) : Py_NewRef(Py_None);
}

PyObject *set_weights(PyObject *self, PyObject *arguments) {
    PyObject *arrays;
    Outgoing out;
    Reply reply;
    if (!PyArg_ParseTuple(arguments, "O", &arrays) || !encode(&out, arrays)) {
        return NULL;
    }
    host_set_weights(PIECES(out), &reply);
    release(&out);
    return reply.is_second_case ? raise(reply) : Py_NewRef(Py_None);
}

PyObject *ask(PyObject *self, PyObject *arguments) {
    Slice topic;
    PyObject *argument;
    Outgoing out;
    Reply reply;
    if (!PyArg_ParseTuple(arguments, "s#O", &topic.data, &topic.len, &argument) || !encode(&out, argument)) {
        return NULL;
    }
    host_ask(topic.data, topic.len, PIECES(out), &reply);
    release(&out);
    return reply.is_second_case ? raise(reply) : decode(reply, true);
}
