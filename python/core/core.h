/*
 * tensorfs._core: libtensorfs for the Python package, which gives it arguments in a few plain
 * forms. Everything needs the GIL, and fails as CPython does: with -1 or NULL, and an exception.
 * It keeps to the stable ABI of Python 3.10, so one build serves every later release.
 */
#ifndef TFS_PYTHON_CORE_CORE_H
#define TFS_PYTHON_CORE_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <tensorfs/group.h>

#include "client/question.h"
#include "common/list.h"
#include "common/why.h"
#include "python/core/buffer.h"

struct tfs_py_link {
	PyObject ob_base;
	struct tensorfs *fs;
};

struct tfs_py_queue {
	PyObject ob_base;
	struct tensorfs_queue *queue;
};

/* On which a GPU tensor may be in use. Zeroed, it has never been handed out. */
struct tfs_py_streams {
	void **at;
	size_t count;
	bool has_unknown; /* its address went to someone who named no stream */
	bool is_told;	  /* record_stream() has been called, and then names them all */
};

/* Its memory goes when it has been released, and no array that was made from it is left. */
struct tfs_py_tensor {
	PyObject ob_base;
	struct tfs_py_link *link;
	struct tfs_list shared; /* while it has pool memory */
	Py_ssize_t exports;
	bool is_writable, is_released;
	struct tfs_py_streams streams;
	struct tensorfs_tensor tensor;
};

/* What keeps one of the caller's objects usable while a call has it. Zeroed, it holds nothing. */
struct tfs_py_loan {
	Py_buffer buffer;
	void *swapped; /* a copy in native byte order */
	int64_t *strides;
	struct tfs_py_loan *members; /* of a stack, with their `addresses` */
	void **addresses;
	size_t member_count;
	struct tensorfs_index index;
	struct tensorfs_blocks blocks;
	struct tensorfs_base base;
};

#define TFS_PY_IS_ON_GPU "this tensor is on a GPU; get it with device=\"cpu\", or use DLPack"

#define TFS_PY_TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

extern PyType_Spec tfs_py_link_spec, tfs_py_tensor_spec, tfs_py_request_spec, tfs_py_group_spec,
	tfs_py_queue_spec, tfs_py_bytes_spec;

/* module.c */
extern PyTypeObject *tfs_py_link_type, *tfs_py_request_type, *tfs_py_queue_type, *tfs_py_bytes_type;
extern PyTypeObject *tfs_py_tensor_class, *tfs_py_buffer_class; /* the package's subclasses */
extern PyObject *tfs_py_torch_streams;				/* _streams.torch_streams() */
PyObject *tfs_py_error(int err, const char *why);		/* a new exception */
PyObject *tfs_py_raise(int err, const char *why); /* NULL; an earlier exception stands */
PyObject *tfs_py_text(const char *text);
int tfs_py_to_text(PyObject *object, const char **text);		  /* for "O&"; borrows */
int tfs_py_to_options(PyObject *tuple, struct tensorfs_options *options); /* for "O&" */

/* The last step of a type's dealloc. */
void tfs_py_free(PyObject *self);

/* The name of an object's type, for a message. Raises nothing. */
struct tfs_why tfs_py_type_name(PyObject *object);

/* As PyEval_SaveThread(), and has a wait under `options` obey signals and cancellation. */
PyThreadState *tfs_py_begin_wait(struct tensorfs_options *options);

/* loan.c. Gives a negative errno and a sentence, and raises nothing. */
int tfs_py_borrow(PyObject *object, bool must_be_writable, struct tfs_py_loan *loan,
		  struct tensorfs_tensor *tensor, struct tfs_why *why);
void tfs_py_return(struct tfs_py_loan *loan);

/* tensor.c. The first takes over the tensor's handle, even if it fails. */
PyObject *tfs_py_tensor_create(PyTypeObject *class, struct tfs_py_link *link,
			       struct tensorfs_tensor *tensor, bool is_writable);
int tfs_py_tensor_export(struct tfs_py_tensor *self); /* also takes a reference */
void tfs_py_tensor_unexport(struct tfs_py_tensor *self);
PyObject *tfs_py_describe(const struct tensorfs_tensor *tensor);
PyObject *tfs_py_pin_shared(PyObject *module, PyObject *unused);

/* streams.c. The second takes over the tensor's handle and the list. */
PyObject *tfs_py_tensor_note_stream(struct tfs_py_tensor *self, PyObject *args);
void tfs_py_release_behind(struct tfs_py_link *link, struct tensorfs_tensor tensor,
			   struct tfs_py_streams streams);
PyObject *tfs_py_new_stream(PyObject *module, PyObject *args); /* on a GPU that a call is using */

/* export.c */
PyObject *tfs_py_tensor_capsule(struct tfs_py_tensor *self, PyObject *args);
int tfs_py_tensor_get_buffer(struct tfs_py_tensor *self, Py_buffer *buffer, int flags);
void tfs_py_tensor_release_buffer(struct tfs_py_tensor *self, Py_buffer *buffer);

/* question.c: the operations of a batch whose one "tensor" is (head, body, id). */
bool tfs_py_is_question(enum tensorfs_op op);
int tfs_py_to_question(PyObject *tuple, struct tfs_question *question); /* borrows */
/* Frees the answer. Gives [(errno, bytes or None)], or raises. */
PyObject *tfs_py_answer(const struct tfs_question *question, int err, struct iovec answer);

/* batch.c */
PyObject *tfs_py_link_run(struct tfs_py_link *self, PyObject *args);
PyObject *tfs_py_link_start(struct tfs_py_link *link, PyObject *args);

#define TFS_PY_METHOD(function) ((PyCFunction)(void (*)(void))(function))

#endif
