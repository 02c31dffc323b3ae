/*
 * Link.run() and Link.start(), which both take (op, step, keys, tensors, indexes, blocks, options).
 * The three lists after the keys may be None. What a tensor is depends on the operation: memory for
 * PUT, GET and SHARE, a (dtype, shape) for ALLOC, and for other reads the id of a value to wait
 * out. The one result of a SHARE is its request. In place of an index, a PUT has its base.
 */
#include "python/core/core.h"

#include <errno.h>

#include "client/request.h"

/* The package's own flag: what is put marks a branch that was not taken. */
#define PUT_AS_DEAD 0x80000000U

struct batch {
	struct tfs_py_link *link;
	PyObject *args; /* keeps alive all that the items point to */
	enum tensorfs_op op;
	const char *step;
	size_t count;
	struct tensorfs_item *items;
	struct tfs_py_loan *loans;
	PyObject *kernel; /* or NULL */
	struct tensorfs_options options;
	struct tfs_question question; /* its op is 0 unless the batch is one */
};

struct request {
	PyObject ob_base;
	struct batch batch;
	struct tensorfs_request *request;
	PyObject *queue; /* which must outlive it */
	bool is_waited_for;
};

static void batch_finish(struct batch *batch)
{
	for (size_t i = 0; batch->loans && i < batch->count; i++)
		tfs_py_return(&batch->loans[i]);
	PyMem_Free(batch->loans);
	PyMem_Free(batch->items);
	Py_XDECREF(batch->kernel);
	Py_XDECREF(batch->args);
	Py_XDECREF(batch->link);
}

/* NULL if the list or its element is None. */
static PyObject *element(PyObject *list, size_t index)
{
	PyObject *found = list == Py_None ? list : PyList_GetItem(list, index);

	return found == Py_None ? NULL : found;
}

static int take_shape(PyObject *wanted, struct tensorfs_tensor *tensor)
{
	const uint64_t *shape;
	Py_ssize_t size;
	unsigned dtype;

	if (!PyArg_ParseTuple(wanted, "Iy#", &dtype, &shape, &size))
		return -1;

	int err = tensorfs_describe(dtype, (size_t)size / sizeof(*shape), shape, &tensor->desc);

	if (err)
		tfs_py_raise(err, tensorfs_error());
	return err ? -1 : 0;
}

static int take_tensor(struct batch *batch, size_t index, PyObject *object)
{
	struct tensorfs_item *item = &batch->items[index];
	struct tfs_why why;

	if (tfs_py_is_question(batch->op)) {
		batch->question = (struct tfs_question){ batch->op, batch->step, item->key };
		return tfs_py_to_question(object, &batch->question) ? 0 : -1;
	}
	if (batch->op == TENSORFS_OP_ALLOC)
		return take_shape(object, &item->tensor);
	if (batch->op != TENSORFS_OP_PUT && batch->op != TENSORFS_OP_GET &&
	    batch->op != TENSORFS_OP_SHARE) {
		item->tensor.id = PyLong_AsUnsignedLongLong(object);
		return PyErr_Occurred() ? -1 : 0;
	}

	int err = tfs_py_borrow(object, batch->op == TENSORFS_OP_GET, &batch->loans[index],
				&item->tensor, &why);

	if (err) {
		tfs_why_set(&why, "step %s, key '%.300s': %s", batch->step, item->key, why.text);
		tfs_py_raise(err, why.text);
	}
	item->tensor.desc.flags |= batch->options.flags & PUT_AS_DEAD ? TENSORFS_DEAD : 0;
	return err ? -1 : 0;
}

/* A base is a (step, key). Indexes and blocks come packed in bytes. */
static int take_selections(struct tfs_py_loan *loan, struct tensorfs_tensor *tensor,
			   PyObject *index, PyObject *blocks)
{
	Py_ssize_t size = 0, axis = 0;

	if (index && PyTuple_Check(index)) {
		if (!PyArg_ParseTuple(index, "O&O&", tfs_py_to_text, &loan->base.step,
				      tfs_py_to_text, &loan->base.key))
			return -1;
		tensor->base = &loan->base;
		index = NULL;
	}
	if (index && !PyArg_Parse(index, "y#", &loan->index.ranges, &size))
		return -1;
	loan->index.count = (size_t)size / sizeof(*loan->index.ranges);
	if (blocks && !PyArg_ParseTuple(blocks, "ny#", &axis, &loan->blocks.ids, &size))
		return -1;
	/* The caller counts the dimensions of one of a stack's tensors. */
	loan->blocks.axis = (size_t)(axis < 0 ? axis + tensor->desc.rank
					      : axis + !!(tensor->desc.flags & TENSORFS_STACKED));
	loan->blocks.count = (size_t)size / sizeof(*loan->blocks.ids);
	tensor->index = index ? &loan->index : NULL;
	tensor->blocks = blocks ? &loan->blocks : NULL;
	return 0;
}

/* After an exception the library makes the copy, and the call ends with that exception. */
static int run_kernel(void *context, size_t item, const struct tensorfs_tensor *dense, void *stream)
{
	struct batch *batch = context;
	struct tensorfs_tensor borrowed = *dense;
	PyGILState_STATE state = PyGILState_Ensure();
	PyObject *is_taken =
		PyErr_Occurred()
			? NULL
			: PyObject_CallFunction(batch->kernel, "nNK", (Py_ssize_t)item,
						tfs_py_tensor_create(tfs_py_tensor_class,
								     batch->link, &borrowed, true),
						(unsigned long long)(uintptr_t)stream);

	Py_XDECREF(is_taken);
	PyGILState_Release(state);
	return is_taken == Py_True;
}

/* A subclass of list brings one. A share's batch moves, and has no use for it. */
static int take_kernel(struct batch *batch, PyObject *tensors)
{
	if (tensors == Py_None || PyList_CheckExact(tensors) || batch->op == TENSORFS_OP_SHARE)
		return 0;
	batch->kernel = PyObject_GetAttrString(tensors, "kernel");
	if (batch->kernel && batch->kernel != Py_None) {
		batch->options.kernel = run_kernel;
		batch->options.kernel_context = batch;
	}
	return batch->kernel ? 0 : -1;
}

static bool fits(PyObject *list, size_t count)
{
	return list == Py_None || (PyList_Check(list) && (size_t)PyList_Size(list) == count);
}

static int batch_init(struct batch *batch, struct tfs_py_link *link, PyObject *args)
{
	PyObject *keys, *tensors, *indexes, *blocks;

	*batch = (struct batch){ (void *)Py_NewRef(&link->ob_base), Py_NewRef(args) };
	if (!PyArg_ParseTuple(args, "IO&O!OOOO&", &batch->op, tfs_py_to_text, &batch->step,
			      &PyList_Type, &keys, &tensors, &indexes, &blocks, tfs_py_to_options,
			      &batch->options))
		return -1;
	batch->count = (size_t)PyList_Size(keys);
	if (!fits(tensors, batch->count) || !fits(indexes, batch->count) ||
	    !fits(blocks, batch->count)) {
		tfs_py_raise(-EINVAL, "a batch needs as many tensors, indexes and blocks as keys");
		return -1;
	}
	batch->items = PyMem_Calloc(batch->count, sizeof(*batch->items));
	batch->loans = PyMem_Calloc(batch->count, sizeof(*batch->loans));
	if (!batch->items || !batch->loans) {
		PyErr_NoMemory();
		return -1;
	}
	for (size_t i = 0; i < batch->count; i++)
		if (!tfs_py_to_text(PyList_GetItem(keys, i), &batch->items[i].key) ||
		    (element(tensors, i) && take_tensor(batch, i, element(tensors, i))) ||
		    ((indexes != Py_None || blocks != Py_None) &&
		     take_selections(&batch->loans[i], &batch->items[i].tensor, element(indexes, i),
				     element(blocks, i))))
			return -1;
	batch->options.flags &= ~PUT_AS_DEAD;
	return take_kernel(batch, tensors);
}

/* An item that failed gives its errno, and a reservation or a tie a tensor without memory. */
static PyObject *result_of(struct batch *batch, struct tensorfs_item *item)
{
	if (item->status)
		return PyLong_FromLong(-item->status);
	switch (batch->op) {
	case TENSORFS_OP_ALLOC:
		return tfs_py_tensor_create(tfs_py_buffer_class, batch->link, &item->tensor, true);
	case TENSORFS_OP_CLONE:
		return tfs_py_tensor_create(tfs_py_tensor_class, batch->link, &item->tensor, true);
	case TENSORFS_OP_VIEW:
	case TENSORFS_OP_RECV:
	case TENSORFS_OP_RESERVE:
		return tfs_py_tensor_create(tfs_py_tensor_class, batch->link, &item->tensor, false);
	case TENSORFS_OP_PUT:
		if (!item->tensor.handle)
			Py_RETURN_NONE;
		return tfs_py_tensor_create(
			tfs_py_tensor_class, batch->link,
			&(struct tensorfs_tensor){ .handle = item->tensor.handle }, false);
	case TENSORFS_OP_STAT:
	case TENSORFS_OP_WAIT:
		if (batch->options.flags & TENSORFS_SKIP_MISSING)
			Py_RETURN_NONE;
		return tfs_py_describe(&item->tensor);
	default:
		Py_RETURN_NONE;
	}
}

/* Every item is made a result, even after a failure, since that is what releases its memory. */
static PyObject *collect(struct batch *batch)
{
	PyObject *results = PyList_New((Py_ssize_t)batch->count);

	for (size_t i = 0; i < batch->count; i++) {
		PyObject *result = result_of(batch, &batch->items[i]);

		if (results && result) {
			PyList_SetItem(results, i, result);
		} else {
			Py_CLEAR(results);
			Py_XDECREF(result);
		}
	}
	return results;
}

static void raise_with_results(struct batch *batch, int err)
{
	PyObject *error = tfs_py_error(err, tensorfs_error()), *results = collect(batch);

	if (error && results && !PyObject_SetAttrString(error, "_results", results))
		PyErr_SetObject((PyObject *)Py_TYPE(error), error);
	Py_XDECREF(error);
	Py_XDECREF(results);
}

static PyObject *conclude(struct batch *batch, int err, struct iovec answer)
{
	PyObject *type, *value, *traceback;

	if (batch->question.op)
		return tfs_py_answer(&batch->question, err, answer);

	PyErr_Fetch(&type, &value, &traceback);
	if (type) {
		PyErr_NormalizeException(&type, &value, &traceback);

		/* Ctrl-C must not lose what has been consumed. */
		PyObject *results = collect(batch);

		if (results)
			PyObject_SetAttrString(value, "_results", results);
		Py_XDECREF(results);
		PyErr_Restore(type, value, traceback);
		return NULL;
	}
	if (!err)
		return collect(batch);
	raise_with_results(batch, err);
	return NULL;
}

/* Takes over the reference to the results of its items. */
static PyObject *conclude_share(struct request *self, PyObject *results)
{
	if (!results)
		return NULL;
	Py_DECREF(results);
	return Py_BuildValue("[O]", self);
}

/* Takes over the batch. */
static PyObject *share(struct batch *given)
{
	struct request *self = (void *)PyType_GenericAlloc(tfs_py_request_type, 0);

	if (!self) {
		batch_finish(given);
		return NULL;
	}

	struct batch *batch = memcpy(&self->batch, given, sizeof(*given));
	PyThreadState *thread = tfs_py_begin_wait(&batch->options);
	int err = tensorfs_share(batch->link->fs, batch->step, batch->items, batch->count,
				 &batch->options, &self->request);

	PyEval_RestoreThread(thread);

	PyObject *results = conclude_share(self, conclude(batch, err, (struct iovec){ 0 }));

	Py_DECREF(self);
	return results;
}

PyObject *tfs_py_link_run(struct tfs_py_link *self, PyObject *args)
{
	PyObject *results = NULL;
	struct batch batch;

	if (!batch_init(&batch, self, args)) {
		if (batch.op == TENSORFS_OP_SHARE)
			return share(&batch);

		PyThreadState *thread = tfs_py_begin_wait(&batch.options);
		struct iovec answer = { 0 };
		int err = batch.question.op
				  ? tfs_ask(self->fs, &batch.question, &batch.options, &answer)
				  : tensorfs_run(self->fs, batch.op, batch.step, batch.items,
						 batch.count, &batch.options);

		PyEval_RestoreThread(thread);
		results = conclude(&batch, err, answer);
	}
	batch_finish(&batch);
	return results;
}

PyObject *tfs_py_link_start(struct tfs_py_link *link, PyObject *args)
{
	struct request *self = (void *)PyType_GenericAlloc(tfs_py_request_type, 0);

	if (!self || batch_init(&self->batch, link, args)) {
		Py_XDECREF(self);
		return NULL;
	}

	struct batch *batch = &self->batch;

	batch->options.flags |= TENSORFS_COPY_LATER;

	PyThreadState *thread = tfs_py_begin_wait(&batch->options);
	int err = batch->question.op
			  ? tfs_question_start(link->fs, &batch->question, &batch->options, true,
					       &self->request)
			  : tensorfs_start(link->fs, batch->op, batch->step, batch->items,
					   batch->count, &batch->options, &self->request);

	PyEval_RestoreThread(thread);
	/* Only a borrowed thread waits here. If it was cancelled, the request says so. */
	PyErr_Clear();
	if (err) {
		raise_with_results(batch, err);
		Py_CLEAR(self);
	} else {
		self->request->options.poll = NULL; /* it was this thread's */
	}
	return (PyObject *)self;
}

static void dealloc(struct request *self)
{
	PyThreadState *thread = PyEval_SaveThread();

	tensorfs_request_free(self->request);
	PyEval_RestoreThread(thread);
	batch_finish(&self->batch);
	Py_XDECREF(self->queue);
	tfs_py_free(&self->ob_base);
}

static PyObject *report_to(struct request *self, PyObject *args)
{
	struct tfs_py_queue *queue;
	PyObject *earlier = self->queue;

	if (!PyArg_ParseTuple(args, "O!", tfs_py_queue_type, &queue))
		return NULL;
	self->queue = Py_NewRef(&queue->ob_base);
	tensorfs_queue_add(queue->queue, self->request, self);
	Py_XDECREF(earlier);
	Py_RETURN_NONE;
}

static PyObject *advance(struct request *self, PyObject *unused)
{
	PyThreadState *thread = PyEval_SaveThread();
	int has_gone_on = tensorfs_advance(self->request);

	PyEval_RestoreThread(thread);
	return PyErr_Occurred() ? NULL : PyBool_FromLong(has_gone_on);
}

static PyObject *cancel(struct request *self, PyObject *unused)
{
	PyThreadState *thread = PyEval_SaveThread();

	tensorfs_cancel(self->request);
	PyEval_RestoreThread(thread);
	Py_RETURN_NONE;
}

static PyObject *finish(struct request *self, PyObject *unused)
{
	if (self->is_waited_for)
		return tfs_py_raise(-EINVAL, "a request gives its results once");
	self->is_waited_for = true;

	PyThreadState *thread = PyEval_SaveThread();
	struct iovec answer = { 0 };
	int err = self->batch.question.op ? tfs_question_finish(self->request, &answer)
					  : tensorfs_wait(self->request);

	PyEval_RestoreThread(thread);

	PyObject *results = conclude(&self->batch, err, answer);

	return self->batch.op == TENSORFS_OP_SHARE ? conclude_share(self, results) : results;
}

static PyObject *end_share(struct request *self, PyObject *args)
{
	struct tensorfs_options options;
	int keeps;

	if (!PyArg_ParseTuple(args, "pO&", &keeps, tfs_py_to_options, &options))
		return NULL;

	PyThreadState *thread = tfs_py_begin_wait(&options);
	int err = (keeps ? tensorfs_keep : tensorfs_withdraw)(self->request, &options);

	PyEval_RestoreThread(thread);
	if (err || PyErr_Occurred())
		return tfs_py_raise(err, tensorfs_error());
	Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
	{ "report_to", TFS_PY_METHOD(report_to), METH_VARARGS },
	{ "advance", TFS_PY_METHOD(advance), METH_NOARGS },
	{ "cancel", TFS_PY_METHOD(cancel), METH_NOARGS },
	{ "end_share", TFS_PY_METHOD(end_share), METH_VARARGS },
	{ "finish", TFS_PY_METHOD(finish), METH_NOARGS },
	{ NULL },
};

static PyType_Slot slots[] = {
	{ Py_tp_dealloc, dealloc },
	{ Py_tp_methods, methods },
	{ 0 },
};

PyType_Spec tfs_py_request_spec = {
	.name = "tensorfs._core.Request",
	.basicsize = sizeof(struct request),
	.flags = TFS_PY_TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION,
	.slots = slots,
};
