/* A connection, which lasts as long as anything that came through it, and its calls that are no
 * batch. */
#include "python/core/core.h"

#include <errno.h>
#include <stdlib.h>

/* Every call here starts with these arguments. */
struct call {
	const char *step, *key;
	struct tensorfs_options options;
};

#define CALL_FORMAT "O&O&O&"
#define CALL_FIELDS(call)                                                             \
	tfs_py_to_text, &(call).step, tfs_py_to_text, &(call).key, tfs_py_to_options, \
		&(call).options

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	struct tensorfs *fs;
	const char *path;
	int is_exact;

	if (!PyArg_ParseTuple(args, "yp", &path, &is_exact))
		return NULL;

	PyThreadState *thread = PyEval_SaveThread();
	int err = is_exact ? tfs_connect_exactly(path, &fs) : tensorfs_connect(path, &fs);

	PyEval_RestoreThread(thread);
	if (err)
		return tfs_py_raise(err, tensorfs_error());

	struct tfs_py_link *self = (void *)PyType_GenericAlloc(type, 0);

	if (self)
		self->fs = fs;
	else
		tensorfs_disconnect(fs);
	return (PyObject *)self;
}

static void dealloc(struct tfs_py_link *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	tensorfs_disconnect(self->fs);
	PyEval_RestoreThread(thread);
	tfs_py_free(&self->ob_base);
}

/* Takes the GIL back. Returns whether the call has raised. */
static bool has_failed(PyThreadState *thread, int err)
{
	PyEval_RestoreThread(thread);
	if (err)
		tfs_py_raise(err, tensorfs_error());
	return PyErr_Occurred();
}

static PyObject *list(struct tfs_py_link *self, PyObject *args)
{
	const char *step, *prefix;
	char **names;
	size_t count;

	if (!PyArg_ParseTuple(args, "O&O&", tfs_py_to_text, &step, tfs_py_to_text, &prefix))
		return NULL;

	PyThreadState *thread = PyEval_SaveThread();
	int err = tensorfs_list_prefix(self->fs, step, prefix, &names, &count);
	PyObject *list = has_failed(thread, err) ? NULL : PyList_New((Py_ssize_t)count);

	for (size_t i = 0; list && i < count; i++) {
		PyObject *name = tfs_py_text(names[i]);

		if (name)
			PyList_SetItem(list, i, name);
		else
			Py_CLEAR(list);
	}
	free(names);
	return list;
}

static int borrow_shard(const struct call *call, PyObject *object, bool must_be_writable,
			Py_ssize_t offsets_size, struct tfs_py_loan *loan,
			struct tensorfs_tensor *tensor)
{
	struct tfs_why why;
	int err = tfs_py_borrow(object, must_be_writable, loan, tensor, &why);

	if (!err && (size_t)offsets_size != tensor->desc.rank * sizeof(uint64_t))
		err = tfs_fail(&why, -EINVAL,
			       "the shape and offsets need a number for each of %u dimensions",
			       tensor->desc.rank);
	if (!err)
		return 0;
	tfs_why_set(&why, "step %s, key '%.300s': %s", call->step, call->key, why.text);
	tfs_py_raise(err, why.text);
	return -1;
}

static PyObject *put_shard(struct tfs_py_link *self, PyObject *args)
{
	struct tensorfs_tensor tensor = { 0 };
	struct tfs_py_loan loan = { 0 };
	struct tensorfs_shard shard;
	Py_ssize_t size, shape_size;
	struct call call;
	PyObject *object;

	if (PyArg_ParseTuple(args, CALL_FORMAT "Oy#y#II", CALL_FIELDS(call), &object,
			     &shard.offsets, &size, &shard.shape, &shape_size, &shard.rank,
			     &shard.size) &&
	    !borrow_shard(&call, object, false, size == shape_size ? size : -1, &loan, &tensor)) {
		PyThreadState *thread = tfs_py_begin_wait(&call.options);

		has_failed(thread, tensorfs_put_shard(self->fs, call.step, call.key, &shard,
						      &tensor, &call.options));
	}
	tfs_py_return(&loan);
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *get_shard(struct tfs_py_link *self, PyObject *args)
{
	struct tensorfs_tensor tensor = { 0 };
	struct tfs_py_loan loan = { 0 };
	const uint64_t *offsets;
	struct call call;
	PyObject *object;
	Py_ssize_t size;

	if (PyArg_ParseTuple(args, CALL_FORMAT "Oy#", CALL_FIELDS(call), &object, &offsets,
			     &size) &&
	    !borrow_shard(&call, object, true, size, &loan, &tensor)) {
		PyThreadState *thread = tfs_py_begin_wait(&call.options);

		has_failed(thread, tensorfs_get_shard(self->fs, call.step, call.key, offsets,
						      &call.options, &tensor));
	}
	tfs_py_return(&loan);
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *incarnation(struct tfs_py_link *self, PyObject *unused)
{
	PyThreadState *thread = PyEval_SaveThread();
	uint64_t number = tensorfs_incarnation(self->fs); /* which may reconnect */

	PyEval_RestoreThread(thread);
	return PyLong_FromUnsignedLongLong(number);
}

static PyObject *get_path(struct tfs_py_link *self, PyObject *unused)
{
	return PyBytes_FromString(self->fs->path);
}

static PyMethodDef methods[] = {
	{ "run", TFS_PY_METHOD(tfs_py_link_run), METH_VARARGS },
	{ "start", TFS_PY_METHOD(tfs_py_link_start), METH_VARARGS },
	{ "list", TFS_PY_METHOD(list), METH_VARARGS },
	{ "put_shard", TFS_PY_METHOD(put_shard), METH_VARARGS },
	{ "get_shard", TFS_PY_METHOD(get_shard), METH_VARARGS },
	{ "path", TFS_PY_METHOD(get_path), METH_NOARGS },
	{ "incarnation", TFS_PY_METHOD(incarnation), METH_NOARGS },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, create },
	{ Py_tp_dealloc, dealloc },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec tfs_py_link_spec = {
	.name = "tensorfs._core.Link",
	.basicsize = sizeof(struct tfs_py_link),
	.flags = TFS_PY_TYPE_FLAGS,
	.slots = slots,
};
