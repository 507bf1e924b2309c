/* The part of CPython's stable ABI that this module uses, so that building it needs no headers. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct PyObject {
    long ob_refcnt;
    struct PyObject *ob_type;
} PyObject;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *arguments);
    int flags;
    const char *doc;
} PyMethodDef;
enum { METH_VARARGS = 1, METH_O = 8, METH_FASTCALL = 128 };

typedef struct {
    PyObject base;
    void *for_the_interpreter[3];
    const char *name, *doc;
    long size;
    PyMethodDef *methods;
    void *unused[4];
} PyModuleDef;
enum { PYTHON_ABI_VERSION = 3 };

typedef struct {
    int slot;
    void *function;
} PyType_Slot;
enum { Py_bf_getbuffer = 1, Py_tp_dealloc = 52 };

typedef struct {
    const char *name;
    int basicsize, itemsize;
    unsigned flags;
    PyType_Slot *slots;
} PyType_Spec;
enum { Py_TPFLAGS_DISALLOW_INSTANTIATION = 1 << 7 };

typedef struct {
    void *buf;
    PyObject *obj;
    long len;
    void *layout[8];
} Py_buffer;

extern PyObject _Py_NoneStruct, _Py_TrueStruct, _Py_FalseStruct;
#define Py_None (&_Py_NoneStruct)
#define Py_True (&_Py_TrueStruct)
#define Py_False (&_Py_FalseStruct)

extern PyObject PyBytes_Type, PyDict_Type, PyFloat_Type, PyList_Type, PyLong_Type;
extern PyObject PyMemoryView_Type, PyTuple_Type, PyUnicode_Type;
extern PyObject *PyExc_OSError, *PyExc_PermissionError, *PyExc_TypeError, *PyExc_ValueError;

void Py_DecRef(PyObject *);
void Py_IncRef(PyObject *);
PyObject *Py_BuildValue(const char *, ...);
PyObject *Py_NewRef(PyObject *);
int PyArg_ParseTuple(PyObject *, const char *, ...);
int PyBuffer_FillInfo(Py_buffer *, PyObject *, void *, long, int is_read_only, int flags);
void PyBuffer_Release(Py_buffer *);
int PyBytes_AsStringAndSize(PyObject *, char **, long *);
PyObject *PyBytes_FromStringAndSize(const char *, long);
void *PyCapsule_GetPointer(PyObject *, const char *);
PyObject *PyCapsule_New(void *, const char *, void (*)(PyObject *));
PyObject *PyCMethod_New(PyMethodDef *, PyObject *self, PyObject *module, PyObject *kind);
PyObject *PyDict_GetItemString(PyObject *, const char *);
PyObject *PyDict_New(void);
int PyDict_Next(PyObject *, long *, PyObject **, PyObject **);
int PyDict_SetItem(PyObject *, PyObject *, PyObject *);
long PyDict_Size(PyObject *);
void PyErr_Clear(void);
PyObject *PyErr_Format(PyObject *, const char *, ...);
PyObject *PyErr_GetRaisedException(void);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyErr_SetObject(PyObject *, PyObject *);
double PyFloat_AsDouble(PyObject *);
PyObject *PyFloat_FromDouble(double);
PyObject *PyIter_Next(PyObject *);
int PyList_Append(PyObject *, PyObject *);
PyObject *PyList_GetItem(PyObject *, long);
PyObject *PyList_New(long);
int PyList_SetItem(PyObject *, long, PyObject *);
int PyList_SetSlice(PyObject *, long, long, PyObject *);
long PyList_Size(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *);
unsigned long long PyLong_AsUnsignedLongLong(PyObject *);
PyObject *PyLong_FromLongLong(long long);
PyObject *PyLong_FromUnsignedLongLong(unsigned long long);
PyObject *PyModule_Create2(PyModuleDef *, int);
PyObject *PyObject_CallFunctionObjArgs(PyObject *, ...);
PyObject *PyObject_CallNoArgs(PyObject *);
void PyObject_Free(void *);
PyObject *PyObject_GenericGetAttr(PyObject *, PyObject *);
PyObject *PyObject_GenericGetDict(PyObject *, void *);
int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
PyObject *PyObject_GetIter(PyObject *);
long PyObject_Size(PyObject *);
PyObject *PyObject_Vectorcall(PyObject *, PyObject *const *, size_t, PyObject *);
#define PY_VECTORCALL_ARGUMENTS_OFFSET ((size_t)1 << 31)
PyObject *PyObject_VectorcallMethod(PyObject *name, PyObject *const *, size_t, PyObject *);
PyObject *PyTuple_GetItem(PyObject *, long);
PyObject *PyTuple_New(long);
PyObject *PyTuple_Pack(long, ...);
int PyTuple_SetItem(PyObject *, long, PyObject *);
long PyTuple_Size(PyObject *);
PyObject *PyType_FromSpec(PyType_Spec *);
PyObject *PyType_GenericAlloc(PyObject *, long);
int PyType_IsSubtype(PyObject *, PyObject *);
const char *PyUnicode_AsUTF8AndSize(PyObject *, long *);
PyObject *PyUnicode_FromStringAndSize(const char *, long);
PyObject *PyUnicode_InternFromString(const char *);
