/* Reading the caller's objects: buffers, and DLPack capsules, which are looked at and not taken. */
#include "python/core/core.h"

#include <errno.h>

#include "python/core/dlpack.h"
#include "tensor/desc.h"

static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "a buffer's strides are used as they are");

static int describe(struct tensorfs_tensor *tensor, uint32_t dtype, int rank, const void *shape,
		    struct tfs_why *why)
{
	int err = tensorfs_describe(dtype, (size_t)rank, shape, &tensor->desc);

	return err ? tfs_fail(why, err, "%s", tensorfs_error()) : 0;
}

static int borrow_strides(const struct tfs_dl_tensor *given, struct tfs_py_loan *loan,
			  struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	int64_t unit = tfs_dtype_size(tensor->desc.dtype), dense = 1;
	bool is_dense = true;

	for (int i = given->rank; given->strides && i--; dense *= given->shape[i])
		is_dense &= given->strides[i] == dense || given->shape[i] == 1;
	if (is_dense || !tensor->desc.size)
		return 0;
	tensor->strides = loan->strides = PyMem_Calloc((size_t)given->rank, sizeof(int64_t));
	if (!loan->strides)
		return tfs_fail(why, -ENOMEM, "out of memory");
	for (int i = 0; i < given->rank; i++)
		loan->strides[i] = given->strides[i] * unit;
	return 0;
}

static int open_capsule(PyObject *capsule, bool must_be_writable,
			const struct tfs_dl_tensor **given, struct tfs_why *why)
{
	if (PyCapsule_IsValid(capsule, TFS_DL_LEGACY_NAME)) {
		*given = PyCapsule_GetPointer(capsule, TFS_DL_LEGACY_NAME);
		return 0;
	}
	if (!PyCapsule_IsValid(capsule, TFS_DL_VERSIONED_NAME))
		return tfs_fail(why, -EINVAL, "the capsule is not DLPack's, or has been used");

	const struct tfs_dl_versioned *managed =
		PyCapsule_GetPointer(capsule, TFS_DL_VERSIONED_NAME);

	if (managed->major != TFS_DL_MAJOR)
		return tfs_fail(why, -EINVAL, "DLPack %u is newer than this package",
				managed->major);
	if (must_be_writable && managed->flags & (TFS_DL_READ_ONLY | TFS_DL_IS_COPIED))
		return tfs_fail(why, -EINVAL, "the destination is read-only");
	*given = &managed->tensor;
	return 0;
}

static int borrow_capsule(PyObject *capsule, bool must_be_writable, struct tfs_py_loan *loan,
			  struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	const struct tfs_dl_tensor *given;
	uint32_t dtype;
	int err = open_capsule(capsule, must_be_writable, &given, why);

	if (err)
		return err;
	if (!tfs_dl_dtype_of(given->type, &dtype))
		return tfs_fail(why, -ENOTSUP, "no dtype is DLPack's type %u of %u bits",
				given->type.code, given->type.bits);
	if (given->device_type > TFS_DL_CUDA_HOST)
		return tfs_fail(why, -ENODEV,
				"it is on DLPack's device type %d; move it to CUDA or the CPU",
				given->device_type);
	tensor->data = given->data ? (char *)given->data + given->byte_offset : NULL;
	tensor->device =
		given->device_type == TFS_DL_CUDA ? TENSORFS_GPU(given->device_id) : TENSORFS_HOST;
	err = describe(tensor, dtype, given->rank, given->shape, why);
	return err ? err : borrow_strides(given, loan, tensor, why);
}

static int swap_bytes(struct tfs_py_loan *loan, struct tensorfs_tensor *tensor, bool is_complex,
		      struct tfs_why *why)
{
	Py_ssize_t size = loan->buffer.len, unit = loan->buffer.itemsize / (is_complex ? 2 : 1);
	char *bytes = tensor->data = loan->swapped = PyMem_Malloc((size_t)size);

	if (!bytes || PyBuffer_ToContiguous(bytes, &loan->buffer, size, 'C')) {
		PyErr_Clear();
		return tfs_fail(why, -ENOMEM, "out of memory");
	}
	for (char *number = bytes; number < bytes + size; number += unit) {
		for (char *low = number, *high = number + unit - 1; low < high; low++, high--) {
			char byte = *low;

			*low = *high;
			*high = byte;
		}
	}
	tensor->strides = NULL;
	return 0;
}

static int borrow_buffer(PyObject *object, bool must_be_writable, struct tfs_py_loan *loan,
			 struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	Py_buffer *buffer = &loan->buffer;
	uint32_t dtype;

	if (PyObject_GetBuffer(object, buffer, PyBUF_RECORDS_RO)) {
		PyErr_Clear();
		return tfs_fail(
			why, -ENOTSUP,
			"this %s is not a tensor of numbers; give a DLPack or buffer object that is",
			tfs_py_type_name(object).text);
	}

	const char *format = buffer->format ? buffer->format : "B";
	bool is_swapped =
		*format && strchr(PY_LITTLE_ENDIAN ? ">!" : "<", *format) && buffer->itemsize > 1;

	format += *format && strchr("@=<>!", *format);
	if (!tfs_format_dtype_of(format, (uint64_t)buffer->itemsize, &dtype))
		return tfs_fail(why, -ENOTSUP,
				"it is an array of %s (format '%s'); convert it to numbers",
				*format == 'O' ? "objects" : "a type that tensors lack", format);
	if (must_be_writable && (buffer->readonly || is_swapped))
		return tfs_fail(why, -EINVAL, "the destination is %s",
				buffer->readonly ? "read-only" : "not in this host's byte order");
	tensor->data = buffer->buf;
	tensor->device = TENSORFS_HOST;
	tensor->strides = PyBuffer_IsContiguous(buffer, 'C') ? NULL : (int64_t *)buffer->strides;

	int err = describe(tensor, dtype, buffer->ndim, buffer->shape, why);

	return err || !is_swapped ? err : swap_bytes(loan, tensor, *format == 'Z', why);
}

static int check_distinct(const struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	for (size_t i = 0; tensor->strides && i < tensor->desc.rank; i++)
		if (!tensor->strides[i] && tensor->desc.shape[i] > 1)
			return tfs_fail(
				why, -EINVAL,
				"the destination is broadcast, so its elements share memory");
	return 0;
}

/* A pair is an object and the dtype that its elements really have. */
static int borrow_one(PyObject *object, bool must_be_writable, struct tfs_py_loan *loan,
		      struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	bool is_pair = PyTuple_CheckExact(object) && PyTuple_Size(object) == 2;
	PyObject *bytes = is_pair ? PyTuple_GetItem(object, 0) : object;
	int err = (PyCapsule_CheckExact(bytes) ? borrow_capsule : borrow_buffer)(
		bytes, must_be_writable, loan, tensor, why);

	if (!err && is_pair)
		tensor->desc.dtype =
			(uint32_t)PyLong_AsUnsignedLongMask(PyTuple_GetItem(object, 1));
	return err || !must_be_writable ? err : check_distinct(tensor, why);
}

static bool are_alike(const struct tensorfs_tensor *a, const struct tensorfs_tensor *b)
{
	return a->device == b->device && tfs_desc_same_type(&a->desc, &b->desc) &&
	       !a->strides == !b->strides &&
	       (!a->strides || !memcmp(a->strides, b->strides, a->desc.rank * sizeof(*a->strides)));
}

static int describe_stack(const struct tensorfs_tensor *first, struct tfs_py_loan *loan,
			  struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	uint64_t shape[TENSORFS_RANK_MAX + 1] = { loan->member_count };
	size_t rank = first->desc.rank;

	memcpy(shape + 1, first->desc.shape, rank * sizeof(*shape));
	if (first->strides && !(loan->strides = PyMem_Calloc(rank + 1, sizeof(*loan->strides))))
		return tfs_fail(why, -ENOMEM, "out of memory");
	if (first->strides)
		memcpy(loan->strides + 1, first->strides, rank * sizeof(*loan->strides));
	tensor->data = loan->addresses;
	tensor->device = first->device;
	tensor->strides = loan->strides;

	int err = describe(tensor, first->desc.dtype, (int)rank + 1, shape, why);

	tensor->desc.flags = TENSORFS_STACKED;
	return err;
}

static int borrow_stack(PyObject *list, bool must_be_writable, struct tfs_py_loan *loan,
			struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	size_t count = (size_t)PyList_Size(list);
	struct tensorfs_tensor first = { 0 }, other;

	loan->members = PyMem_Calloc(count, sizeof(*loan->members));
	loan->addresses = PyMem_Calloc(count, sizeof(*loan->addresses));
	if (!loan->members || !loan->addresses)
		return tfs_fail(why, -ENOMEM, "out of memory");
	loan->member_count = count;
	for (size_t i = 0; i < count; i++) {
		struct tensorfs_tensor *member = i ? memset(&other, 0, sizeof(other)) : &first;
		int err = borrow_one(PyList_GetItem(list, i), must_be_writable, &loan->members[i],
				     member, why);

		if (err)
			return err;
		if (!are_alike(&first, member))
			return tfs_fail(
				why, -EINVAL,
				"tensor %zu of the stack differs from the first in dtype, shape, strides or device",
				i);
		loan->addresses[i] = member->data;
	}
	return describe_stack(&first, loan, tensor, why);
}

/* A list is a stack. */
int tfs_py_borrow(PyObject *object, bool must_be_writable, struct tfs_py_loan *loan,
		  struct tensorfs_tensor *tensor, struct tfs_why *why)
{
	return (PyList_CheckExact(object) ? borrow_stack : borrow_one)(object, must_be_writable,
								       loan, tensor, why);
}

void tfs_py_return(struct tfs_py_loan *loan)
{
	for (size_t i = 0; i < loan->member_count; i++)
		tfs_py_return(&loan->members[i]);
	PyMem_Free(loan->members);
	PyMem_Free(loan->addresses);
	if (loan->buffer.obj)
		PyBuffer_Release(&loan->buffer);
	PyMem_Free(loan->swapped);
	PyMem_Free(loan->strides);
}
