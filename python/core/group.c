/* A group. The package lets one thread at a time use it. */
#include "python/core/core.h"

struct group {
	PyObject ob_base;
	struct tfs_py_link *link;
	struct tensorfs_group *group;
	char name[TENSORFS_STEP_MAX + 1];
};

enum collective {
	BARRIER,
	BROADCAST,
	ALL_GATHER,
	ALL_REDUCE
};

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	struct tfs_py_link *link;
	unsigned rank, size;
	const char *step;

	if (!PyArg_ParseTuple(args, "O!O&II", tfs_py_link_type, &link, tfs_py_to_text, &step, &rank,
			      &size))
		return NULL;

	struct group *self = (void *)PyType_GenericAlloc(type, 0);
	int err = self ? tensorfs_group_open(link->fs, step, rank, size, &self->group) : 0;

	if (err) {
		Py_DECREF(self);
		return tfs_py_raise(err, tensorfs_error());
	}
	if (!self)
		return NULL;
	self->link = (void *)Py_NewRef(&link->ob_base);
	snprintf(self->name, sizeof(self->name), "%s", step);
	return (PyObject *)self;
}

static PyObject *close_group(struct group *self, PyObject *unused)
{
	struct tensorfs_group *group = self->group;

	self->group = NULL;

	PyThreadState *thread = PyEval_SaveThread();

	tensorfs_group_close(group);
	PyEval_RestoreThread(thread);
	Py_RETURN_NONE;
}

static void dealloc(struct group *self)
{
	Py_DECREF(close_group(self, NULL));
	Py_XDECREF(self->link);
	tfs_py_free(&self->ob_base);
}

static int collect(struct tensorfs_group *group, enum collective kind, unsigned choice,
		   struct tensorfs_tensor tensors[2], const struct tensorfs_options *options)
{
	switch (kind) {
	case BROADCAST:
		return tensorfs_broadcast(group, choice, &tensors[tensors[0].device ? 0 : 1],
					  options);
	case ALL_GATHER:
		return tensorfs_all_gather(group, &tensors[0], &tensors[1], options);
	case ALL_REDUCE:
		return tensorfs_all_reduce(group, choice, &tensors[1], options);
	default:
		return tensorfs_barrier(group, options);
	}
}

/* (kind, root or reduction, what is only read or None, what is written or None, options) */
static PyObject *run(struct group *self, PyObject *args)
{
	struct tensorfs_tensor tensors[2] = { 0 };
	struct tfs_py_loan loans[2] = { 0 };
	struct tensorfs_options options;
	unsigned kind, choice;
	PyObject *objects[2];
	struct tfs_why why;
	int err = 0;

	if (!PyArg_ParseTuple(args, "IIOOO&", &kind, &choice, &objects[0], &objects[1],
			      tfs_py_to_options, &options))
		return NULL;
	for (int i = 0; i < 2 && !err; i++)
		if (objects[i] != Py_None)
			err = tfs_py_borrow(objects[i], i, &loans[i], &tensors[i], &why);
	if (err) {
		tfs_why_set(&why, "group %s: %s", self->name, why.text);
	} else {
		PyThreadState *thread = tfs_py_begin_wait(&options);

		err = collect(self->group, kind, choice, tensors, &options);
		PyEval_RestoreThread(thread);
		tfs_why_set(&why, "%s", err ? tensorfs_error() : "");
	}
	tfs_py_return(&loans[0]);
	tfs_py_return(&loans[1]);
	return err || PyErr_Occurred() ? tfs_py_raise(err, why.text) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
	{ "run", TFS_PY_METHOD(run), METH_VARARGS },
	{ "close", TFS_PY_METHOD(close_group), METH_NOARGS },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, create },
	{ Py_tp_dealloc, dealloc },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec tfs_py_group_spec = {
	.name = "tensorfs._core.Group",
	.basicsize = sizeof(struct group),
	.flags = TFS_PY_TYPE_FLAGS,
	.slots = slots,
};
