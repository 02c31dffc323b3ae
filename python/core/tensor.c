/* Memory that the library gave, and how long it lasts. */
#include "python/core/core.h"

#include <errno.h>
#include <stdlib.h>

#include "tensor/desc.h"

static struct tfs_list shared = { &shared, &shared };

/* Of memory that no stream uses. A large one takes long enough to let other threads run. */
static void give_back(struct tfs_py_link *link, struct tensorfs_tensor tensor, uint32_t flags)
{
	const struct tensorfs_options options = { .flags = flags };
	bool is_brief = flags & TENSORFS_NO_WAIT && tensor.device <= TENSORFS_HOST &&
			tensor.desc.size < TFS_MIB;
	PyThreadState *thread = is_brief ? NULL : PyEval_SaveThread();

	if (tensor.device > TENSORFS_HOST)
		tfs_release_after(link->fs, &tensor, (struct tfs_streams){ 0 });
	else
		tensorfs_release(link->fs, &options, &tensor);
	if (thread)
		PyEval_RestoreThread(thread);
}

static void let_go(struct tfs_py_tensor *self, uint32_t flags)
{
	struct tensorfs_tensor tensor = self->tensor;
	struct tfs_py_streams streams = self->streams;
	bool may_be_in_use =
		tensor.device > TENSORFS_HOST && (streams.count || streams.has_unknown);

	tfs_list_remove(&self->shared);
	self->tensor.handle = 0;
	self->streams = (struct tfs_py_streams){ 0 };
	if (tensor.handle && may_be_in_use) {
		tfs_py_release_behind(self->link, tensor, streams);
		return;
	}
	free(streams.at);
	if (tensor.handle)
		give_back(self->link, tensor, flags);
}

PyObject *tfs_py_tensor_create(PyTypeObject *class, struct tfs_py_link *link,
			       struct tensorfs_tensor *tensor, bool is_writable)
{
	struct tfs_py_tensor *self = (void *)PyType_GenericAlloc(class, 0);

	if (!self) {
		give_back(link, *tensor, TENSORFS_NO_WAIT);
		return NULL;
	}
	/* A view has no attributes, so it is in no cycle, and the collector need not visit it. */
	if (class == tfs_py_tensor_class && PyType_IS_GC(class))
		PyObject_GC_UnTrack(self);
	self->link = (void *)Py_NewRef(&link->ob_base);
	self->tensor = *tensor;
	self->is_writable = is_writable;
	if (tensor->data && tensor->handle != TENSORFS_PRIVATE && tensor->device == TENSORFS_HOST)
		tfs_list_append(&shared, &self->shared);
	return (PyObject *)self;
}

static void dealloc(struct tfs_py_tensor *self)
{
	let_go(self, TENSORFS_NO_WAIT);
	Py_XDECREF(self->link);
	tfs_py_free(&self->ob_base);
}

static int check_held(const struct tfs_py_tensor *self)
{
	if (!self->is_released)
		return 0;
	tfs_py_raise(-EINVAL, "this tensor has been released or published");
	return -1;
}

int tfs_py_tensor_export(struct tfs_py_tensor *self)
{
	if (check_held(self))
		return -1;
	self->exports++;
	Py_INCREF(self);
	return 0;
}

void tfs_py_tensor_unexport(struct tfs_py_tensor *self)
{
	if (!--self->exports && self->is_released)
		let_go(self, TENSORFS_NO_WAIT);
	Py_DECREF(self);
}

static void unpin(PyObject *pin)
{
	tfs_py_tensor_unexport(PyCapsule_GetPointer(pin, NULL));
}

/* Objects that keep every tensor in the host's pool as an array would, for a forked child. */
PyObject *tfs_py_pin_shared(PyObject *module, PyObject *unused)
{
	PyObject *pins = PyList_New(0);

	for (struct tfs_list *at = shared.next; pins && at != &shared; at = at->next) {
		struct tfs_py_tensor *self = tfs_container_of(at, struct tfs_py_tensor, shared);

		/* Another thread may be part of the way through destroying it. */
		if (!Py_REFCNT(self))
			continue;

		PyObject *pin = PyCapsule_New(self, NULL, unpin);

		if (pin) {
			self->exports++;
			Py_INCREF(self);
		}
		if (!pin || PyList_Append(pins, pin))
			Py_CLEAR(pins);
		Py_XDECREF(pin);
	}
	return pins;
}

static PyObject *release(struct tfs_py_tensor *self, PyObject *unused)
{
	self->is_released = true;
	if (!self->exports)
		let_go(self, 0);
	Py_RETURN_NONE;
}

/* It counts as released meanwhile, so that no other thread takes it for an array or frees it. */
static PyObject *publish(struct tfs_py_tensor *self, PyObject *args)
{
	struct tensorfs_tensor tensor = self->tensor;
	struct tensorfs_options options;
	const char *step, *key;

	if (!PyArg_ParseTuple(args, "O&O&O&", tfs_py_to_text, &step, tfs_py_to_text, &key,
			      tfs_py_to_options, &options) ||
	    tfs_py_tensor_export(self))
		return NULL;
	options.flags |= self->exports > 1 ? TENSORFS_KEEP : 0;
	self->is_released = true;

	PyThreadState *thread = tfs_py_begin_wait(&options);
	int err = tensorfs_publish(self->link->fs, step, key, &options, &tensor);

	PyEval_RestoreThread(thread);
	self->tensor.handle = tensor.handle;
	self->is_released = !err || !tensor.handle;
	if (err)
		tfs_py_raise(err, tensorfs_error());
	tfs_py_tensor_unexport(self);
	return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *shape_of(const struct tensorfs_desc *desc)
{
	PyObject *shape = PyTuple_New(desc->rank);

	for (Py_ssize_t i = 0; shape && i < desc->rank; i++) {
		PyObject *length = PyLong_FromUnsignedLongLong(desc->shape[i]);

		if (length)
			PyTuple_SetItem(shape, i, length);
		else
			Py_CLEAR(shape);
	}
	return shape;
}

PyObject *tfs_py_describe(const struct tensorfs_tensor *tensor)
{
	const struct tensorfs_desc *desc = &tensor->desc;

	return Py_BuildValue("INKIIsK", desc->dtype, shape_of(desc), (unsigned long long)desc->size,
			     tensor->device, (unsigned)desc->flags,
			     tfs_transport_name(tensor->transport), (unsigned long long)tensor->id);
}

static PyObject *get_facts(struct tfs_py_tensor *self, void *unused)
{
	return tfs_py_describe(&self->tensor);
}

static PyObject *get_type(struct tfs_py_tensor *self, void *unused)
{
	return Py_BuildValue("IN", self->tensor.desc.dtype, shape_of(&self->tensor.desc));
}

/*
 * NumPy wraps a buffer that must be released in a memoryview, which is two more objects for the
 * garbage collector to visit. This object's buffer needs no release: it lasts as long as the
 * object.
 */
struct bytes {
	PyObject ob_base;
	struct tfs_py_tensor *owner; /* exported */
};

static int get_bytes_buffer(struct bytes *self, Py_buffer *buffer, int flags)
{
	const struct tfs_py_tensor *owner = self->owner;

	return PyBuffer_FillInfo(buffer, &self->ob_base,
				 owner->tensor.data ? owner->tensor.data : self,
				 (Py_ssize_t)owner->tensor.desc.size, !owner->is_writable, flags);
}

static void dealloc_bytes(struct bytes *self)
{
	if (self->owner)
		tfs_py_tensor_unexport(self->owner);
	tfs_py_free(&self->ob_base);
}

static PyType_Slot bytes_slots[] = {
	{ Py_tp_dealloc, dealloc_bytes },
	{ Py_bf_getbuffer, get_bytes_buffer },
	{ 0 },
};

PyType_Spec tfs_py_bytes_spec = {
	.name = "tensorfs._core.Bytes",
	.basicsize = sizeof(struct bytes),
	.flags = TFS_PY_TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = bytes_slots,
};

static PyObject *get_bytes(struct tfs_py_tensor *self, void *unused)
{
	if (self->tensor.device != TENSORFS_HOST) {
		PyErr_SetString(PyExc_BufferError, TFS_PY_IS_ON_GPU);
		return NULL;
	}

	struct bytes *bytes = (void *)PyType_GenericAlloc(tfs_py_bytes_type, 0);

	if (!bytes || tfs_py_tensor_export(self)) {
		Py_XDECREF(bytes);
		return NULL;
	}
	bytes->owner = self;
	return &bytes->ob_base;
}

static PyObject *get_pointer(struct tfs_py_tensor *self, void *unused)
{
	self->streams.has_unknown = true;
	return check_held(self) ? NULL : PyLong_FromVoidPtr(self->tensor.data);
}

static PyObject *get_readonly(struct tfs_py_tensor *self, void *unused)
{
	return PyBool_FromLong(!self->is_writable);
}

static PyMethodDef methods[] = {
	{ "release", TFS_PY_METHOD(release), METH_NOARGS,
	  "Gives the memory back: now, or else when the last array made from it goes." },
	{ "_publish", TFS_PY_METHOD(publish), METH_VARARGS },
	{ "_note_stream", TFS_PY_METHOD(tfs_py_tensor_note_stream), METH_VARARGS },
	{ "_capsule", TFS_PY_METHOD(tfs_py_tensor_capsule), METH_VARARGS },
	{ NULL },
};

static PyGetSetDef attributes[] = {
	{ "_facts", (getter)get_facts },
	{ "_type", (getter)get_type },
	{ "_bytes", (getter)get_bytes },
	{ "pointer", (getter)get_pointer, NULL, "The address of its first byte, on its device." },
	{ "readonly", (getter)get_readonly, NULL, "Whether it is a shared view." },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_dealloc, dealloc },
	{ Py_tp_methods, methods },
	{ Py_tp_getset, attributes },
	{ Py_bf_getbuffer, tfs_py_tensor_get_buffer },
	{ Py_bf_releasebuffer, tfs_py_tensor_release_buffer },
	{ 0 },
};

PyType_Spec tfs_py_tensor_spec = {
	.name = "tensorfs._core.Tensor",
	.basicsize = sizeof(struct tfs_py_tensor),
	.flags = TFS_PY_TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_BASETYPE,
	.slots = slots,
};
