/* A completion queue. Its tags are the ids of Request objects. */
#include "python/core/core.h"

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	struct tfs_py_queue *self = (void *)PyType_GenericAlloc(type, 0);
	int err = self ? tensorfs_queue_create(&self->queue) : 0;

	if (err) {
		tfs_py_raise(err, tensorfs_error());
		Py_CLEAR(self);
	}
	return (PyObject *)self;
}

static void dealloc(struct tfs_py_queue *self)
{
	tensorfs_queue_destroy(self->queue);
	tfs_py_free(&self->ob_base);
}

static PyObject *get_descriptor(struct tfs_py_queue *self, PyObject *unused)
{
	return PyLong_FromLong(tensorfs_queue_fd(self->queue));
}

static PyObject *take(struct tfs_py_queue *self, PyObject *unused)
{
	return PyLong_FromVoidPtr(tensorfs_queue_next(self->queue));
}

static PyMethodDef methods[] = {
	{ "fileno", TFS_PY_METHOD(get_descriptor), METH_NOARGS },
	{ "take", TFS_PY_METHOD(take), METH_NOARGS },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_new, create },
	{ Py_tp_dealloc, dealloc },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec tfs_py_queue_spec = {
	.name = "tensorfs._core.Queue",
	.basicsize = sizeof(struct tfs_py_queue),
	.flags = TFS_PY_TYPE_FLAGS,
	.slots = slots,
};
