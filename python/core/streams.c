/* The CUDA streams on which a tensor may be in use, which its release must come after. */
#include "python/core/core.h"

#include <stdlib.h>

static bool append(struct tfs_py_streams *streams, const void *added, size_t count)
{
	void **grown = reallocarray(streams->at, streams->count + count + 1, sizeof(*grown));

	if (!grown)
		return false;
	memcpy(grown + streams->count, added, count * sizeof(*grown));
	streams->at = grown;
	streams->count += count;
	return true;
}

/* The per-thread stream is noted as the legacy one, since any thread may drop the tensor. */
static bool note(struct tfs_py_streams *streams, void *stream)
{
	if (!stream || stream == TFS_PER_THREAD_STREAM)
		stream = TFS_LEGACY_STREAM;
	for (size_t i = 0; i < streams->count; i++)
		if (streams->at[i] == stream)
			return true;
	return append(streams, &stream, 1);
}

PyObject *tfs_py_tensor_note_stream(struct tfs_py_tensor *self, PyObject *args)
{
	PyObject *handle;
	int is_told = false;

	if (!PyArg_ParseTuple(args, "O!|p", &PyLong_Type, &handle, &is_told))
		return NULL;

	void *stream = PyLong_AsVoidPtr(handle);

	if (PyErr_Occurred())
		return NULL;
	if (stream == TFS_ALL_STREAMS)
		self->streams.has_unknown = true;
	else if (!note(&self->streams, stream))
		return PyErr_NoMemory();
	self->streams.is_told |= is_told && stream != TFS_ALL_STREAMS;
	Py_RETURN_NONE;
}

/* It is never returned, so it lasts as long as the process. */
PyObject *tfs_py_new_stream(PyObject *module, PyObject *args)
{
	struct tfs_why why;
	void *stream;
	int gpu;

	if (!PyArg_ParseTuple(args, "i", &gpu))
		return NULL;

	int err = tfs_gpu_borrow_stream(gpu, &stream, &why);

	return err ? tfs_py_raise(err, why.text) : PyLong_FromVoidPtr(stream);
}

/* A tensor may be dropped while an exception is on its way, or as Python shuts down. */
static bool add_torchs(struct tfs_py_streams *streams, uint32_t device, int *are_lasting)
{
	PyObject *type, *value, *traceback;
	const char *packed;
	Py_ssize_t size;

	PyErr_Fetch(&type, &value, &traceback);

	PyObject *found = PyObject_CallFunction(tfs_py_torch_streams, "Ii",
						device - TENSORFS_GPU(0), streams->is_told);
	bool is_added = found && PyArg_ParseTuple(found, "y#p", &packed, &size, are_lasting) &&
			append(streams, packed, (size_t)size / sizeof(void *));

	Py_XDECREF(found);
	PyErr_Restore(type, value, traceback);
	return is_added;
}

void tfs_py_release_behind(struct tfs_py_link *link, struct tensorfs_tensor tensor,
			   struct tfs_py_streams streams)
{
	void *all = TFS_ALL_STREAMS;
	int are_lasting;
	bool needs_all = streams.has_unknown && !streams.is_told;
	bool is_listed = add_torchs(&streams, tensor.device, &are_lasting) &&
			 (!needs_all || append(&streams, &all, 1));
	PyThreadState *thread = PyEval_SaveThread();

	tfs_release_after(link->fs, &tensor,
			  is_listed ? (struct tfs_streams){ streams.at, streams.count,
							    are_lasting && !needs_all }
				    : (struct tfs_streams){ &all, 1 });
	PyEval_RestoreThread(thread);
	free(streams.at);
}
