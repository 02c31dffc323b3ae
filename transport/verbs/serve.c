/* A transfer at its holder: describing it, staging it where need be, and taking it back. */
#include "common/alloc.h"
#include "transport/verbs/parts.h"

/* Half of what a control link carries in one frame. */
#define DESCRIPTION_MAX (8 * TFS_MIB)

struct offer {
	struct tfs_list link;
	struct tfs_verbs *verbs;
	struct tfs_transfer *transfer;
	struct tfs_access access;
	struct tfs_list pieces;
	bool is_withdrawn;
	bool awaits_cut; /* the receiver may still be reading */
};

/* A chunk that the receiver has asked to have staged. */
struct piece {
	struct tfs_list link;
	struct offer *offer;
	struct tfs_bounce bounce;
};

static void piece_destroy(struct piece *piece)
{
	tfs_bounce_give_back(&piece->bounce);
	tfs_list_remove(&piece->link);
	free(piece);
}

static void offer_destroy(struct offer *offer)
{
	tfs_list_for_each (piece, &offer->pieces, struct piece, link)
		piece_destroy(piece);
	tfs_list_remove(&offer->link);
	tfs_layout_finish(&offer->access.layout);
	free(offer);
}

static bool is_in_use(const struct offer *offer)
{
	tfs_list_for_each (piece, &offer->pieces, struct piece, link)
		if (piece->bounce.is_copying)
			return true;
	return offer->awaits_cut && tfs_responders_are_closing(offer->verbs, offer->transfer->peer);
}

static void review(struct offer *offer)
{
	if (!offer->is_withdrawn || is_in_use(offer))
		return;
	tfs_transfer_withdrawn(offer->transfer);
	offer_destroy(offer);
}

void tfs_offers_review(struct tfs_verbs *verbs)
{
	tfs_list_for_each (offer, &verbs->offers, struct offer, link)
		review(offer);
}

bool tfs_offers_exist(const struct tfs_verbs *verbs, uint64_t peer)
{
	tfs_list_for_each (offer, &verbs->offers, struct offer, link)
		if (offer->transfer->peer == peer && !offer->is_withdrawn)
			return true;
	return false;
}

/* A receiver that released it has collected its READs, so its other transfers are left in peace. */
void tfs_verbs_withdraw(struct tfs_transport *transport, struct tfs_transfer *transfer,
			bool was_delivered)
{
	struct offer *offer = transfer->state;

	offer->is_withdrawn = true;
	offer->awaits_cut = !was_delivered && !transfer->is_released;
	if (offer->awaits_cut)
		tfs_responders_cut(offer->verbs, transfer->peer);
	review(offer);
}

static int check_proposal(const struct offer *offer, struct tfs_bytes proposal, struct tfs_why *why)
{
	static const uint32_t none_avoided[TFS_NICS_MAX];
	struct tfs_reader reader = tfs_reader_of(proposal);
	struct tfs_pair pairs[TFS_NICS_MAX];
	struct tfs_ports theirs;

	tfs_get_ports(&reader, &theirs);
	if (reader.failed)
		return tfs_fail(why, -EPROTO, "the proposal of RDMA is malformed");
	if (!tfs_ports_pair(&theirs, &offer->access.ports, none_avoided, pairs))
		return tfs_fail(
			why, -ENETUNREACH,
			"the two nodes' RDMA ports differ in fabric, subnet or IP version; choose ones that agree with --rdma-devices and --rdma-gid");
	return 0;
}

static int describe(struct offer *offer, struct tfs_bytes proposal, struct tfs_buf *description,
		    struct tfs_why *why)
{
	struct tfs_registrar *registrar = offer->verbs->registrars[offer->transfer->pool->space];
	struct tfs_access *access = &offer->access;
	int err = tfs_registrar_plan(registrar, offer->transfer, access, why);

	if (!err)
		err = check_proposal(offer, proposal, why);
	if (err)
		return err;
	tfs_registrar_lay_out(registrar, offer->transfer, TFS_SOURCE, access);
	tfs_put_ports(description, &access->ports);
	tfs_put_u64(description, access->is_staged ? offer->verbs->sources.buffer_size : 0);
	if (!access->is_staged)
		tfs_put_layout(description, &access->layout, access->ports.set);
	if (description->size > DESCRIPTION_MAX)
		return tfs_fail(why, -E2BIG, "it lies in %zu memory regions, too many to describe",
				access->layout.count);
	return 0;
}

void tfs_verbs_offer(struct tfs_transport *transport, struct tfs_transfer *transfer,
		     struct tfs_bytes proposal)
{
	struct offer *offer = tfs_alloc(sizeof(*offer));
	struct tfs_buf description = { 0 };
	struct tfs_why why = { "" };

	offer->verbs = tfs_verbs_of(transport);
	offer->transfer = transfer;
	tfs_list_init(&offer->pieces);
	tfs_list_append(&offer->verbs->offers, &offer->link);

	int err = describe(offer, proposal, &description, &why);

	if (err)
		offer_destroy(offer);
	else
		transfer->state = offer;
	tfs_transfer_offered(transfer, err, why.text, tfs_buf_bytes(&description));
	tfs_buf_finish(&description);
}

static void on_filled(struct tfs_bounce *bounce)
{
	struct offer *offer = tfs_container_of(bounce, struct piece, bounce)->offer;

	if (offer->is_withdrawn) {
		review(offer);
		return;
	}

	struct tfs_buf message = tfs_verbs_message(TFS_VMSG_STAGED, offer->transfer->id);

	tfs_put_u64(&message, bounce->offset);
	tfs_put_status(&message, bounce->err);
	tfs_put_text(&message, bounce->why.text);
	if (!bounce->err)
		tfs_put_run(&message, &bounce->run, offer->access.ports.set);
	tfs_verbs_send(offer->verbs, offer->transfer->peer, &message);
}

static void on_borrowed(struct tfs_bounce *bounce)
{
	if (bounce->err || tfs_container_of(bounce, struct piece, bounce)->offer->is_withdrawn)
		on_filled(bounce);
	else
		tfs_bounce_copy(bounce, on_filled);
}

static struct offer *find(struct tfs_verbs *verbs, uint64_t peer, uint64_t id)
{
	struct tfs_transfer *transfer = tfs_transport_find_offer(&verbs->transport, peer, id);

	return transfer ? transfer->state : NULL;
}

static void refuse_stage(struct tfs_verbs *verbs, uint64_t peer, uint64_t id, uint64_t offset)
{
	struct tfs_buf message = tfs_verbs_message(TFS_VMSG_STAGED, id);

	tfs_put_u64(&message, offset);
	tfs_put_status(&message, -EHOSTDOWN);
	tfs_put_text(&message, "that node gave up on this one during the transfer");
	tfs_verbs_send(verbs, peer, &message);
}

static bool may_stage(const struct offer *offer, uint64_t offset, uint64_t size)
{
	uint64_t total = offer->access.layout.size;

	return offer->access.is_staged && size && size <= offer->verbs->sources.buffer_size &&
	       offset < total && size <= total - offset &&
	       tfs_list_length(&offer->pieces) < TFS_CHUNKS_AHEAD;
}

int tfs_verbs_on_stage(struct tfs_verbs *verbs, uint64_t peer, uint64_t id, struct tfs_reader *body)
{
	struct offer *offer = find(verbs, peer, id);
	uint64_t offset = tfs_get_u64(body), size = tfs_get_u64(body);

	if (body->failed || (offer && !may_stage(offer, offset, size)))
		return -EPROTO;
	if (!offer) {
		refuse_stage(verbs, peer, id, offset);
		return 0;
	}

	struct piece *piece = tfs_alloc(sizeof(*piece));

	piece->offer = offer;
	piece->bounce.gpu = offer->transfer->pool->gpu;
	piece->bounce.layout = &offer->access.layout;
	piece->bounce.offset = offset;
	piece->bounce.size = size;
	tfs_list_append(&offer->pieces, &piece->link);
	tfs_bounce_borrow(&piece->bounce, &verbs->sources, on_borrowed);
	return 0;
}

int tfs_verbs_on_unstage(struct tfs_verbs *verbs, uint64_t peer, uint64_t id,
			 struct tfs_reader *body)
{
	struct offer *offer = find(verbs, peer, id);
	uint64_t offset = tfs_get_u64(body), size = tfs_get_u64(body);

	if (body->failed || !offer)
		return body->failed ? -EPROTO : 0;
	tfs_list_for_each (piece, &offer->pieces, struct piece, link) {
		if (piece->bounce.offset != offset || piece->bounce.size != size ||
		    piece->bounce.is_copying)
			continue;
		offer->transfer->moved =
			tfs_min(offer->transfer->moved + size, offer->transfer->size);
		piece_destroy(piece);
		return 0;
	}
	return -EPROTO;
}
