#include "fs/rendezvous/deferred.h"

#define SPARE_MAX (2 * TFS_MIB)

/*
 * The queue may move as it grows, so a message's pointers are set only when it is delivered.
 */
struct deferred {
	uint64_t from;
	uint32_t size; /* with its parts, and padding */
	uint16_t step_size, key_size, why_size;
	struct tfs_message message;
	char parts[]; /* step, key, why, meta, holders, data, expected */
};

static uint16_t size_of_text(const char *text)
{
	return text ? (uint16_t)(strlen(text) + 1) : 0;
}

static char *put(char *to, const void *part, size_t size)
{
	return size ? mempcpy(to, part, size) : to;
}

void tfs_deferred_queue_add(struct tfs_deferred_queue *queue, uint64_t from,
			    const struct tfs_message *message)
{
	uint16_t step_size = size_of_text(message->step), key_size = size_of_text(message->key),
		 why_size = size_of_text(message->why);
	size_t size = tfs_round_up(sizeof(struct deferred) + step_size + key_size + why_size +
					   message->meta.size + message->holders.size +
					   message->data.size + message->expected.size,
				   _Alignof(struct deferred));
	struct deferred *deferred = (void *)tfs_buf_reserve(&queue->messages, size);
	char *to = deferred->parts;

	queue->messages.size += size;
	deferred->from = from;
	deferred->size = (uint32_t)size;
	deferred->step_size = step_size;
	deferred->key_size = key_size;
	deferred->why_size = why_size;
	deferred->message = *message;
	to = put(to, message->step, step_size);
	to = put(to, message->key, key_size);
	to = put(to, message->why, why_size);
	to = put(to, message->meta.data, message->meta.size);
	to = put(to, message->holders.data, message->holders.size);
	to = put(to, message->data.data, message->data.size);
	put(to, message->expected.data, message->expected.size);
}

static const void *take(const char **next, size_t size)
{
	*next += size;
	return size ? *next - size : NULL;
}

static const struct tfs_message *message_of(struct deferred *deferred)
{
	struct tfs_message *message = &deferred->message;
	const char *next = deferred->parts;

	message->step = take(&next, deferred->step_size);
	message->key = take(&next, deferred->key_size);
	message->why = take(&next, deferred->why_size);
	message->meta.data = take(&next, message->meta.size);
	message->holders.data = take(&next, message->holders.size);
	message->data.data = take(&next, message->data.size);
	message->expected.data = take(&next, message->expected.size);
	return message;
}

void tfs_deferred_queue_drain(struct tfs_deferred_queue *queue, struct tfs_core *core,
			      tfs_message_fn *deliver)
{
	struct tfs_buf messages = queue->messages;

	queue->messages = queue->spare;
	queue->spare = (struct tfs_buf){ 0 };
	for (size_t at = 0; at < messages.size;) {
		struct deferred *deferred = (void *)(messages.data + at);

		at += deferred->size;
		deliver(core, deferred->from, message_of(deferred));
	}
	messages.size = 0;
	if (messages.capacity <= SPARE_MAX && !queue->spare.data)
		queue->spare = messages;
	else
		tfs_buf_finish(&messages);
}

void tfs_deferred_queue_finish(struct tfs_deferred_queue *queue)
{
	tfs_buf_finish(&queue->messages);
	tfs_buf_finish(&queue->spare);
}
