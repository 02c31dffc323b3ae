/*
 * The buffer protocol, which CPython's headers hide from a module for the stable ABI of 3.10. It
 * joined that ABI in 3.11 with the layout, numbers and functions that 3.10 already had, so these
 * declarations hold for 3.10 and for every later release.
 */
#ifndef TFS_PYTHON_CORE_BUFFER_H
#define TFS_PYTHON_CORE_BUFFER_H

#include <Python.h>

#ifdef Py_LIMITED_API
// NOLINTBEGIN(readability-identifier-naming): CPython's names

typedef struct {
	void *buf;
	PyObject *obj;
	Py_ssize_t len, itemsize;
	int readonly, ndim;
	char *format;
	Py_ssize_t *shape, *strides, *suboffsets;
	void *internal;
} Py_buffer;

#define PyBUF_WRITABLE 0x01
#define PyBUF_FORMAT 0x04
#define PyBUF_ND 0x08
#define PyBUF_STRIDES (0x10 | PyBUF_ND)
#define PyBUF_F_CONTIGUOUS (0x40 | PyBUF_STRIDES)
#define PyBUF_RECORDS_RO (PyBUF_STRIDES | PyBUF_FORMAT)

#define Py_bf_getbuffer 1
#define Py_bf_releasebuffer 2

int PyObject_GetBuffer(PyObject *object, Py_buffer *buffer, int flags);
int PyBuffer_IsContiguous(const Py_buffer *buffer, char order);
int PyBuffer_ToContiguous(void *to, const Py_buffer *from, Py_ssize_t size, char order);
int PyBuffer_FillInfo(Py_buffer *buffer, PyObject *object, void *bytes, Py_ssize_t size,
		      int is_readonly, int flags);
void PyBuffer_Release(Py_buffer *buffer);

// NOLINTEND(readability-identifier-naming)
#endif

#endif
