/* How the caller of tensorfs_start() learns that a request is done: by a queue, or a descriptor. */
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/request.h"

struct tensorfs_queue {
	pthread_mutex_t lock; /* taken after a session's */
	struct tfs_list done;
	int event_fd; /* readable exactly while `done` has a request */
};

int tensorfs_queue_create(struct tensorfs_queue **out)
{
	struct tensorfs_queue *queue = malloc(sizeof(*queue));

	*out = NULL;
	if (!queue)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	queue->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (queue->event_fd < 0) {
		int err = tfs_fail_errno(tfs_last_error(), "cannot make a descriptor to poll");

		free(queue);
		return err;
	}
	pthread_mutex_init(&queue->lock, NULL);
	tfs_list_init(&queue->done);
	*out = queue;
	return 0;
}

void tensorfs_queue_destroy(struct tensorfs_queue *queue)
{
	if (queue)
		close(queue->event_fd);
	free(queue);
}

int tensorfs_queue_fd(const struct tensorfs_queue *queue)
{
	return queue->event_fd;
}

void tfs_queue_push(struct tensorfs_request *request)
{
	struct tensorfs_queue *queue = request->queue;

	if (request->event_fd >= 0)
		eventfd_write(request->event_fd, 1);
	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	if (tfs_list_is_empty(&queue->done))
		eventfd_write(queue->event_fd, 1);
	tfs_list_remove(&request->queue_link);
	tfs_list_append(&queue->done, &request->queue_link);
	pthread_mutex_unlock(&queue->lock);
}

static void take_out(struct tensorfs_queue *queue, struct tensorfs_request *request)
{
	tfs_list_remove(&request->queue_link);
	if (tfs_list_is_empty(&queue->done))
		eventfd_read(queue->event_fd, &(eventfd_t){ 0 });
}

void tfs_queue_withdraw(struct tensorfs_request *request)
{
	struct tensorfs_queue *queue = request->queue;

	if (request->event_fd >= 0)
		eventfd_read(request->event_fd, &(eventfd_t){ 0 });
	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	take_out(queue, request);
	pthread_mutex_unlock(&queue->lock);
}

void *tensorfs_queue_next(struct tensorfs_queue *queue)
{
	pthread_mutex_lock(&queue->lock);

	struct tensorfs_request *request =
		tfs_list_first(&queue->done, struct tensorfs_request, queue_link);
	void *tag = request ? request->tag : NULL;

	if (request)
		take_out(queue, request);
	pthread_mutex_unlock(&queue->lock);
	return tag;
}

void tensorfs_queue_add(struct tensorfs_queue *queue, struct tensorfs_request *request, void *tag)
{
	pthread_mutex_lock(&request->session->lock);
	tfs_queue_withdraw(request);
	request->queue = queue;
	request->tag = tag ? tag : request;
	if (request->is_signalled)
		tfs_queue_push(request);
	pthread_mutex_unlock(&request->session->lock);
}

int tensorfs_request_fd(const struct tensorfs_request *request)
{
	pthread_mutex_lock(&request->session->lock);
	if (request->event_fd < 0)
		((struct tensorfs_request *)request)->event_fd =
			eventfd(request->is_signalled, EFD_CLOEXEC | EFD_NONBLOCK);

	int fd = request->event_fd < 0
			 ? tfs_fail_errno(tfs_last_error(), "cannot make a descriptor to poll")
			 : request->event_fd;

	pthread_mutex_unlock(&request->session->lock);
	return fd;
}
