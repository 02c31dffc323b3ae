/* The holder's ends of connections. They post nothing: the NIC alone answers READs. */
#include "common/alloc.h"
#include "transport/verbs/parts.h"
#include "transport/verbs/queue.h"

struct responder {
	struct tfs_list link;
	struct tfs_verbs *verbs;
	uint64_t peer, serial;
	uint8_t reader_nic, own_nic, lane;
	struct tfs_queue queue;
	struct tfs_job job;
	bool is_opening, is_cut;
	int err;
	struct tfs_why why;
};

static void run_close(struct tfs_job *job)
{
	tfs_queue_close(&tfs_container_of(job, struct responder, job)->queue, 0);
}

static void finish_close(struct tfs_job *job)
{
	struct responder *responder = tfs_container_of(job, struct responder, job);

	tfs_list_remove(&responder->link);
	tfs_offers_review(responder->verbs);
	free(responder);
}

static void start_closing(struct responder *responder)
{
	responder->is_cut = true;
	tfs_workers_submit(responder->verbs->nics.workers, &responder->job, run_close,
			   finish_close);
}

static void cut(struct responder *responder)
{
	if (!responder->is_cut && !responder->is_opening)
		start_closing(responder);
	responder->is_cut = true;
}

void tfs_responders_cut(struct tfs_verbs *verbs, uint64_t peer)
{
	tfs_list_for_each (responder, &verbs->responders, struct responder, link)
		if (!peer || responder->peer == peer)
			cut(responder);
}

bool tfs_responders_are_closing(const struct tfs_verbs *verbs, uint64_t peer)
{
	tfs_list_for_each (responder, &verbs->responders, struct responder, link)
		if (responder->peer == peer && responder->is_cut)
			return true;
	return false;
}

static void answer(const struct responder *responder)
{
	struct tfs_buf message = tfs_verbs_message(TFS_VMSG_ACCEPT, responder->serial);

	tfs_put_u8(&message, responder->reader_nic);
	tfs_put_u8(&message, responder->own_nic);
	tfs_put_u8(&message, responder->lane);
	tfs_put_status(&message, responder->err);
	tfs_put_text(&message, responder->why.text);
	if (!responder->err)
		tfs_put_queue_end(&message, &responder->queue);
	tfs_verbs_send(responder->verbs, responder->peer, &message);
}

static void run_open(struct tfs_job *job)
{
	struct responder *responder = tfs_container_of(job, struct responder, job);

	responder->err = tfs_queue_open(&responder->queue, &responder->why);
	if (!responder->err)
		responder->err = tfs_queue_join(&responder->queue, &responder->why);
}

static void finish_open(struct tfs_job *job)
{
	struct responder *responder = tfs_container_of(job, struct responder, job);

	responder->is_opening = false;
	if (responder->is_cut)
		responder->err =
			tfs_fail(&responder->why, -ECONNRESET, "the connection was closed");
	answer(responder);
	if (responder->err)
		start_closing(responder);
}

/* A reader has one connection for each lane of a pair of NICs, so a new one replaces the old. */
static void start_opening(const struct responder *request)
{
	struct tfs_verbs *verbs = request->verbs;
	struct responder *responder = tfs_memdup(request, sizeof(*request));

	tfs_list_for_each (old, &verbs->responders, struct responder, link)
		if (old->peer == request->peer && old->reader_nic == request->reader_nic &&
		    old->own_nic == request->own_nic && old->lane == request->lane)
			cut(old);
	responder->queue.nic = &verbs->nics.at[request->own_nic];
	responder->queue.own = responder->queue.nic->address;
	responder->is_opening = true;
	tfs_list_append(&verbs->responders, &responder->link);
	tfs_workers_submit(verbs->nics.workers, &responder->job, run_open, finish_open);
}

int tfs_verbs_on_connect(struct tfs_verbs *verbs, uint64_t peer, uint64_t id,
			 struct tfs_reader *body)
{
	struct responder request = { .verbs = verbs, .peer = peer, .serial = id };

	request.reader_nic = tfs_get_u8(body);
	request.own_nic = tfs_get_u8(body);
	request.lane = tfs_get_u8(body);
	tfs_get_queue_end(body, &request.queue.other);
	if (body->failed || request.reader_nic >= TFS_NICS_MAX ||
	    request.own_nic >= verbs->nics.count || request.lane >= TFS_LANES_MAX)
		return -EPROTO;

	/* A reader that was cut off stays so until it is offered something new. */
	if (!tfs_offers_exist(verbs, peer))
		request.err = tfs_fail(&request.why, -ESTALE,
				       "that node gave up on this one during the transfer");
	else if (!(verbs->nics.up & TFS_NIC(request.own_nic)))
		request.err = tfs_fail(&request.why, -ENETDOWN, "%s is down",
				       verbs->nics.at[request.own_nic].name);
	if (request.err)
		answer(&request);
	else
		start_opening(&request);
	return 0;
}
