#include "python/core/core.h"

#include <errno.h>
#include <string.h>
#include <tensorfs/admin.h>

#include "tensor/desc.h"

PyTypeObject *tfs_py_link_type, *tfs_py_request_type, *tfs_py_queue_type, *tfs_py_bytes_type,
	*tfs_py_tensor_class, *tfs_py_buffer_class;
PyObject *tfs_py_torch_streams;
static PyObject *make_error, *check_cancelled;

/* A key that a path made may be any bytes. */
PyObject *tfs_py_text(const char *text)
{
	return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

PyObject *tfs_py_error(int err, const char *why)
{
	return PyObject_CallFunction(
		make_error, "iN", -err,
		PyUnicode_DecodeUTF8(why, (Py_ssize_t)strlen(why), "backslashreplace"));
}

PyObject *tfs_py_raise(int err, const char *why)
{
	PyObject *error = PyErr_Occurred() ? NULL : tfs_py_error(err, why);

	if (error)
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	return NULL;
}

void tfs_py_free(PyObject *self)
{
	PyTypeObject *type = Py_TYPE(self);
	freefunc free_object = PyType_GetSlot(type, Py_tp_free);

	free_object(self);
	Py_DECREF(type);
}

struct tfs_why tfs_py_type_name(PyObject *object)
{
	PyObject *name = PyObject_GetAttrString((PyObject *)Py_TYPE(object), "__name__");
	const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
	struct tfs_why copy;

	tfs_why_set(&copy, "%s", text ? text : "object");
	Py_XDECREF(name);
	PyErr_Clear();
	return copy;
}

int tfs_py_to_text(PyObject *object, const char **text)
{
	Py_ssize_t size = 0;

	*text = NULL;
	if (object == Py_None)
		return 1;
	if (PyUnicode_Check(object))
		*text = PyUnicode_AsUTF8AndSize(object, &size);
	else if (PyBytes_Check(object))
		PyBytes_AsStringAndSize(object, (char **)text, &size);
	else
		PyErr_Format(PyExc_TypeError, "a key is a str, not %s",
			     tfs_py_type_name(object).text);
	if (*text && strlen(*text) != (size_t)size) {
		tfs_py_raise(-EINVAL, "a key or a step has a NUL in it; they are text");
		return 0;
	}
	return *text != NULL;
}

int tfs_py_to_options(PyObject *tuple, struct tensorfs_options *options)
{
	unsigned long long timeout_ms, ttl_ms, stream, budget = 0;

	*options = (struct tensorfs_options){ 0 };
	if (!PyArg_ParseTuple(tuple, "KKIIK|K", &timeout_ms, &ttl_ms, &options->device,
			      &options->flags, &stream, &budget))
		return 0;
	options->timeout_ms = timeout_ms;
	options->ttl_ms = ttl_ms;
	options->budget = budget;
	options->stream = (void *)(uintptr_t)stream;
	return 1;
}

/* What a signal's handler or a cancellation raises stays set, and is what the call ends with. */
static int poll_python(void *thread)
{
	PyEval_RestoreThread(thread);
	if (!PyErr_Occurred() && !PyErr_CheckSignals())
		Py_XDECREF(PyObject_CallNoArgs(check_cancelled));

	bool has_raised = PyErr_Occurred();

	PyEval_SaveThread();
	return has_raised ? -EINTR : 0;
}

PyThreadState *tfs_py_begin_wait(struct tensorfs_options *options)
{
	options->poll = poll_python;
	return options->context = PyEval_SaveThread();
}

static PyObject *configure(PyObject *module, PyObject *args)
{
	if (!PyArg_ParseTuple(args, "O!O!OOO", &PyType_Type, &tfs_py_tensor_class, &PyType_Type,
			      &tfs_py_buffer_class, &make_error, &check_cancelled,
			      &tfs_py_torch_streams))
		return NULL;
	Py_INCREF(args); /* they are used for as long as the process lives */
	Py_RETURN_NONE;
}

static PyObject *default_path(PyObject *module, PyObject *unused)
{
	return PyUnicode_DecodeFSDefault(tensorfs_default_path());
}

static int add_dtypes(PyObject *module)
{
	PyObject *dtypes = PyList_New(0);
	int err = dtypes ? 0 : -1;

	for (uint32_t i = 0; !err && tfs_dtype_name(i); i++) {
		PyObject *dtype = Py_BuildValue("sI", tfs_dtype_name(i), tfs_dtype_size(i));

		err = dtype ? PyList_Append(dtypes, dtype) : -1;
		Py_XDECREF(dtype);
	}
	if (!err)
		err = PyModule_AddObjectRef(module, "DTYPES", dtypes);
	Py_XDECREF(dtypes);
	return err;
}

/* The type lasts as long as the process. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
	PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);

	return type && !PyModule_AddType(module, type) ? type : NULL;
}

static bool add_types(PyObject *module)
{
	tfs_py_link_type = add_type(module, &tfs_py_link_spec);
	tfs_py_request_type = tfs_py_link_type ? add_type(module, &tfs_py_request_spec) : NULL;
	tfs_py_queue_type = tfs_py_request_type ? add_type(module, &tfs_py_queue_spec) : NULL;
	tfs_py_bytes_type = tfs_py_queue_type ? add_type(module, &tfs_py_bytes_spec) : NULL;
	return tfs_py_bytes_type && add_type(module, &tfs_py_tensor_spec) &&
	       add_type(module, &tfs_py_group_spec);
}

PyMODINIT_FUNC PyInit__core(void); // NOLINT(readability-identifier-naming): CPython's name
PyMODINIT_FUNC PyInit__core(void)  // NOLINT(readability-identifier-naming)
{
	static PyMethodDef functions[] = {
		{ "configure", configure, METH_VARARGS },
		{ "default_path", default_path, METH_NOARGS },
		{ "new_stream", tfs_py_new_stream, METH_VARARGS },
		{ "pin_shared", tfs_py_pin_shared, METH_NOARGS },
		{ NULL },
	};
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, "tensorfs._core", NULL, -1,
					  functions };
	PyObject *module = PyModule_Create(&definition);

	if (module && (!add_types(module) || add_dtypes(module) ||
		       PyModule_AddStringConstant(module, "VERSION", TFS_VERSION)))
		Py_CLEAR(module);
	return module;
}
