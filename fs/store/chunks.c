#include "fs/store/chunks.h"

#include <errno.h>

#include "common/alloc.h"

/* Each level of a relay tree lags by a piece, and each piece costs two round trips. */
#define PIECES 32
#define PIECE_MIN (4 * TFS_MIB)
#define GPU_PIECE_MIN (64 * TFS_MIB) /* their links move less than this in those round trips */

static void on_piece(struct tfs_pull *pull, int err, const char *why, enum tensorfs_transport via);

static void ask_for_next(struct tfs_haul *haul, struct tfs_piece *piece)
{
	uint64_t whole = haul->block->size;
	uint64_t unit = haul->block->pool->gpu == TFS_HOST ? PIECE_MIN : GPU_PIECE_MIN;
	uint64_t most = haul->is_piecewise ? tfs_round_up(whole / PIECES + 1, unit) : whole;
	uint64_t size = tfs_min(most, whole - haul->asked);

	if (!size || haul->err)
		return;
	piece->haul = haul;
	piece->pull = (struct tfs_pull){
		.peer = haul->peer,
		.id = haul->id,
		.offset = haul->offset + haul->asked,
		.block = tfs_block_slice(haul->block, haul->asked, size),
		.goes_alone = size < whole,
		.done = on_piece,
	};
	haul->asked += size;
	tfs_exchange_pull(haul->exchange, &piece->pull);
}

static void give_up(struct tfs_haul *haul, int err, const char *why)
{
	if (haul->err)
		return;
	haul->err = err;
	haul->why = tfs_strdup(why);
	for (size_t i = 0; i < TFS_COUNT(haul->pieces); i++)
		if (haul->pieces[i].pull.block)
			tfs_exchange_cancel(&haul->pieces[i].pull);
}

/* Pieces fall back on their own, so they need not all have come the same way. */
static enum tensorfs_transport main_carrier(const struct tfs_haul *haul)
{
	enum tensorfs_transport most = TENSORFS_VIA_INLINE;

	for (enum tensorfs_transport via = most; via < TFS_VIAS; via++)
		if (haul->carried[via] > haul->carried[most])
			most = via;
	return most;
}

static void on_piece(struct tfs_pull *pull, int err, const char *why, enum tensorfs_transport via)
{
	struct tfs_piece *piece = tfs_container_of(pull, struct tfs_piece, pull);
	struct tfs_haul *haul = piece->haul;

	haul->carried[via] += err ? 0 : pull->block->size;
	tfs_block_unref(pull->block);
	pull->block = NULL;
	if (err)
		give_up(haul, err, why);
	ask_for_next(haul, piece);
	if (haul->pieces[0].pull.block || haul->pieces[1].pull.block)
		return;

	char *cause = haul->why;

	haul->done(haul, haul->err, cause, main_carrier(haul));
	free(cause);
}

void tfs_haul_start(struct tfs_haul *haul)
{
	for (size_t i = 0; i < TFS_COUNT(haul->pieces); i++)
		ask_for_next(haul, &haul->pieces[i]);
}

void tfs_haul_cancel(struct tfs_haul *haul)
{
	give_up(haul, -ECANCELED, "nobody wants it any more");
}

uint64_t tfs_haul_arrived(const struct tfs_haul *haul)
{
	uint64_t arrived = haul->err ? 0 : haul->asked;

	for (size_t i = 0; i < TFS_COUNT(haul->pieces); i++)
		if (haul->pieces[i].pull.block)
			arrived = tfs_min(arrived, haul->pieces[i].pull.offset - haul->offset);
	return arrived;
}
