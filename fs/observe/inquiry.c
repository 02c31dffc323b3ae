#include "fs/observe/inquiry.h"

#include <errno.h>

#include "common/alloc.h"

#define PATIENCE_MS 1000
#define GATHERED_MAX (256 * TFS_MIB)

enum message_type {
	ASK = 1,
	ANSWER = 2,
};

struct awaited_node {
	struct tfs_slot slot;
	uint64_t node;
};

static void add_awaited_node(struct tfs_table *awaited_nodes, uint64_t node)
{
	if (tfs_table_find_id(awaited_nodes, node))
		return;

	struct awaited_node *awaited_node = tfs_alloc(sizeof(*awaited_node));

	awaited_node->node = node;
	tfs_table_add_id(awaited_nodes, &awaited_node->slot, &awaited_node->node);
}

static bool remove_awaited_node(struct tfs_table *awaited_nodes, uint64_t node)
{
	struct awaited_node *awaited_node = tfs_table_find_id(awaited_nodes, node);

	if (!awaited_node)
		return false;
	tfs_table_remove(awaited_nodes, &awaited_node->slot);
	free(awaited_node);
	return true;
}

static void clear_awaited_nodes(struct tfs_table *awaited_nodes)
{
	tfs_table_for_each (awaited_node, awaited_nodes, struct awaited_node)
		remove_awaited_node(awaited_nodes, awaited_node->node);
}

static void send_message(struct tfs_inquiries *all, uint64_t peer, enum message_type type,
			 uint64_t id, struct tfs_bytes body)
{
	struct tfs_buf message = { 0 };

	tfs_put_u8(&message, (uint8_t)type);
	tfs_put_u64(&message, id);
	tfs_put_bytes(&message, body);
	tfs_links_send(all->links, peer, TFS_CHANNEL_INQUIRY, tfs_buf_bytes(&message));
	tfs_buf_finish(&message);
}

void tfs_inquiry_cancel(struct tfs_inquiry *inquiry)
{
	if (!inquiry->all)
		return;
	clear_awaited_nodes(&inquiry->awaited);
	tfs_loop_stop_timer(inquiry->all->loop, &inquiry->deadline);
	tfs_table_remove(&inquiry->all->open, &inquiry->slot);
	inquiry->all = NULL;
}

static void conclude(struct tfs_timer *timer)
{
	struct tfs_inquiry *inquiry = tfs_container_of(timer, struct tfs_inquiry, deadline);

	tfs_table_for_each (awaited_node, &inquiry->awaited, struct awaited_node)
		add_awaited_node(&inquiry->all->overdue, awaited_node->node);
	tfs_inquiry_cancel(inquiry);
	inquiry->done(inquiry);
}

static void conclude_if_complete(struct tfs_inquiry *inquiry)
{
	if (!tfs_table_count(&inquiry->awaited))
		tfs_loop_after(inquiry->all->loop, &inquiry->deadline, 0, conclude);
}

/*
 * A late node is asked nothing until its late answer has come, which the links promise. So a frozen
 * node delays one inquiry, not each, and questions do not pile up in front of it.
 */
static bool is_worth_asking(const struct tfs_inquiries *all, uint64_t node)
{
	return tfs_links_reach(all->links, node) && !tfs_table_find_id(&all->overdue, node);
}

void tfs_inquiry_start(struct tfs_inquiries *all, struct tfs_inquiry *inquiry,
		       struct tfs_bytes question, struct tfs_buf *answers, tfs_inquiry_fn *done)
{
	*inquiry = (struct tfs_inquiry){
		.id = ++all->last_id, .all = all, .answers = answers, .done = done
	};
	tfs_table_add_id(&all->open, &inquiry->slot, &inquiry->id);
	for (size_t i = 0; i < all->view->count; i++) {
		uint64_t node = all->view->members[i].incarnation;

		if (is_worth_asking(all, node)) {
			add_awaited_node(&inquiry->awaited, node);
			send_message(all, node, ASK, inquiry->id, question);
		}
	}
	all->answer(all->context, question, answers);
	tfs_loop_after(all->loop, &inquiry->deadline, PATIENCE_MS, conclude);
	conclude_if_complete(inquiry);
}

/* A node that is still starting answers too, with nothing, or it would stay a late node. */
static void on_ask(struct tfs_inquiries *all, uint64_t peer, uint64_t id, struct tfs_bytes question)
{
	struct tfs_buf answer = { 0 };

	if (all->answer)
		all->answer(all->context, question, &answer);
	send_message(all, peer, ANSWER, id, tfs_buf_bytes(&answer));
	tfs_buf_finish(&answer);
}

static void on_answer(struct tfs_inquiries *all, uint64_t peer, uint64_t id,
		      struct tfs_bytes answer)
{
	struct tfs_inquiry *inquiry = tfs_table_find_id(&all->open, id);

	remove_awaited_node(&all->overdue, peer);
	if (!inquiry || !remove_awaited_node(&inquiry->awaited, peer))
		return;
	if (inquiry->answers->size + answer.size <= GATHERED_MAX)
		tfs_buf_append(inquiry->answers, answer.data, answer.size);
	conclude_if_complete(inquiry);
}

int tfs_inquiries_receive(struct tfs_inquiries *all, uint64_t peer, struct tfs_bytes messages)
{
	struct tfs_reader reader = tfs_reader_of(messages);

	while (reader.left) {
		uint8_t type = tfs_get_u8(&reader);
		uint64_t id = tfs_get_u64(&reader);
		struct tfs_bytes body = tfs_get_bytes(&reader);

		if (reader.failed)
			return -EPROTO;
		if (type == ASK && body.size <= TFS_QUESTION_MAX)
			on_ask(all, peer, id, body);
		else if (type == ANSWER && body.size <= TFS_ANSWER_MAX)
			on_answer(all, peer, id, body);
		else
			return -EPROTO;
	}
	return 0;
}

void tfs_inquiries_forget(struct tfs_inquiries *all, uint64_t peer)
{
	remove_awaited_node(&all->overdue, peer);
	tfs_table_for_each (inquiry, &all->open, struct tfs_inquiry)
		if (remove_awaited_node(&inquiry->awaited, peer))
			conclude_if_complete(inquiry);
}

void tfs_inquiries_finish(struct tfs_inquiries *all)
{
	clear_awaited_nodes(&all->overdue);
}
