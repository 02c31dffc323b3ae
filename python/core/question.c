/* Atomic updates, and what is asked of the node itself: bytes go in, and bytes come back. */
#include "python/core/core.h"

#include <stdlib.h>

bool tfs_py_is_question(enum tensorfs_op op)
{
	return (op >= TENSORFS_OP_ADD && op <= TENSORFS_OP_TRIM) || op == TENSORFS_OP_CONFIGURE;
}

int tfs_py_to_question(PyObject *tuple, struct tfs_question *question)
{
	unsigned long long id = 0;
	int is_valid =
		PyArg_ParseTuple(tuple, "y#y#K", &question->head.iov_base, &question->head.iov_len,
				 &question->body.iov_base, &question->body.iov_len, &id);

	question->id = id;
	return is_valid;
}

PyObject *tfs_py_answer(const struct tfs_question *question, int err, struct iovec answer)
{
	bool is_mismatch =
		question->op == TENSORFS_OP_COMPARE_SET && (err == -EEXIST || err == -ENOENT);

	if (err && !is_mismatch)
		tfs_py_raise(err, tensorfs_error());

	PyObject *results = PyErr_Occurred() ? NULL
					     : Py_BuildValue("[(iy#)]", -err, answer.iov_base,
							     (Py_ssize_t)answer.iov_len);

	free(answer.iov_base);
	return results;
}
