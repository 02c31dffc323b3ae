/* Lending a tensor's memory to arrays, by DLPack or as a buffer. */
#include "python/core/core.h"

#include <stdlib.h>

#include "python/core/dlpack.h"
#include "tensor/desc.h"

struct lending {
	union {
		struct tfs_dl_legacy legacy;
		struct tfs_dl_versioned versioned;
	};
	struct tfs_py_tensor *owner;
	int64_t numbers[]; /* the shape, then the strides */
};

static struct lending *lending_create(struct tfs_py_tensor *self, int64_t unit)
{
	const struct tensorfs_desc *desc = &self->tensor.desc;
	struct lending *lending = calloc(1, sizeof(*lending) + 2 * sizeof(int64_t) * desc->rank);

	if (!lending)
		return (void *)PyErr_NoMemory();
	if (tfs_py_tensor_export(self)) {
		free(lending);
		return NULL;
	}
	lending->owner = self;
	for (size_t i = desc->rank; i--; unit *= (int64_t)tfs_max(desc->shape[i], 1)) {
		lending->numbers[i] = (int64_t)desc->shape[i];
		lending->numbers[desc->rank + i] = unit;
	}
	return lending;
}

/*
 * From any thread. Python counts as uninitialised from when it starts to shut down, after which
 * other threads cannot take the GIL, and the process is about to end anyway.
 */
static void lending_destroy(struct lending *lending)
{
	if (Py_IsInitialized()) {
		PyGILState_STATE state = PyGILState_Ensure();

		tfs_py_tensor_unexport(lending->owner);
		PyGILState_Release(state);
	}
	free(lending);
}

static void delete_legacy(struct tfs_dl_legacy *managed)
{
	lending_destroy(managed->context);
}

static void delete_versioned(struct tfs_dl_versioned *managed)
{
	lending_destroy(managed->context);
}

/* A consumer renames the capsule, and calls the deleter itself. */
static void destroy_capsule(PyObject *capsule)
{
	if (PyCapsule_IsValid(capsule, TFS_DL_LEGACY_NAME) ||
	    PyCapsule_IsValid(capsule, TFS_DL_VERSIONED_NAME))
		lending_destroy(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static struct tfs_dl_tensor describe(struct lending *lending, bool is_raw)
{
	const struct tensorfs_tensor *tensor = &lending->owner->tensor;
	struct tfs_dl_type type = tfs_dl_type_of(is_raw ? TENSORFS_INT8 : tensor->desc.dtype);
	bool is_on_gpu = tensor->device > TENSORFS_HOST;

	if (is_raw)
		type.bits = (uint8_t)(8 * tfs_dtype_size(tensor->desc.dtype));
	return (struct tfs_dl_tensor){
		.data = tensor->data,
		.device_type = is_on_gpu ? TFS_DL_CUDA : TFS_DL_CPU,
		.device_id = is_on_gpu ? (int32_t)(tensor->device - TENSORFS_GPU(0)) : 0,
		.rank = tensor->desc.rank,
		.type = type,
		.shape = lending->numbers,
		.strides = lending->numbers + tensor->desc.rank,
	};
}

/* Raw, its elements pass for integers, for consumers that lack the dtype's DLPack code. */
PyObject *tfs_py_tensor_capsule(struct tfs_py_tensor *self, PyObject *args)
{
	int is_versioned, is_raw;

	if (!PyArg_ParseTuple(args, "pp", &is_versioned, &is_raw))
		return NULL;

	struct lending *lending = lending_create(self, 1);

	if (!lending)
		return NULL;
	if (is_versioned)
		lending->versioned =
			(struct tfs_dl_versioned){ TFS_DL_MAJOR,
						   TFS_DL_MINOR,
						   lending,
						   delete_versioned,
						   self->is_writable ? 0 : TFS_DL_READ_ONLY,
						   describe(lending, is_raw) };
	else
		lending->legacy =
			(struct tfs_dl_legacy){ describe(lending, is_raw), lending, delete_legacy };

	PyObject *capsule =
		PyCapsule_New(lending, is_versioned ? TFS_DL_VERSIONED_NAME : TFS_DL_LEGACY_NAME,
			      destroy_capsule);

	if (!capsule)
		lending_destroy(lending);
	return capsule;
}

static const char *why_no_buffer(const struct tfs_py_tensor *self, int flags)
{
	if (self->tensor.device != TENSORFS_HOST)
		return TFS_PY_IS_ON_GPU;
	if (flags & PyBUF_WRITABLE && !self->is_writable)
		return "a view is read-only; get() gives a copy to change";
	if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && self->tensor.desc.rank > 1)
		return "this tensor is row-major";
	return NULL;
}

/* A dtype that buffers lack shows as unsigned integers of its size. */
int tfs_py_tensor_get_buffer(struct tfs_py_tensor *self, Py_buffer *buffer, int flags)
{
	static const char *const unsigned_formats[] = { [1] = "B", [2] = "H", [4] = "I" };
	const struct tensorfs_desc *desc = &self->tensor.desc;
	const char *why = why_no_buffer(self, flags), *format = tfs_format_of(desc->dtype);
	uint32_t unit = tfs_dtype_size(desc->dtype);
	struct lending *lending = why ? NULL : lending_create(self, unit);
	bool is_shaped = flags & PyBUF_ND;

	buffer->obj = NULL;
	if (why)
		PyErr_SetString(PyExc_BufferError, why);
	if (!lending)
		return -1;
	*buffer = (Py_buffer){
		.buf = self->tensor.data ? self->tensor.data : lending,
		.obj = Py_NewRef(&self->ob_base),
		.len = (Py_ssize_t)desc->size,
		.itemsize = unit,
		.readonly = !self->is_writable,
		.ndim = is_shaped ? desc->rank : 1,
		.format = flags & PyBUF_FORMAT ? (char *)(format ? format : unsigned_formats[unit])
					       : NULL,
		.shape = is_shaped ? (Py_ssize_t *)lending->numbers : NULL,
		.strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES
				   ? (Py_ssize_t *)lending->numbers + desc->rank
				   : NULL,
		.internal = lending,
	};
	return 0;
}

void tfs_py_tensor_release_buffer(struct tfs_py_tensor *self, Py_buffer *buffer)
{
	free(buffer->internal);
	tfs_py_tensor_unexport(self);
}
