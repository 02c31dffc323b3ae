/* A share is a request that stays: its entries hold the handles, and its items the memory. */
#include "client/request.h"

int tensorfs_share(struct tensorfs *fs, const char *step, struct tensorfs_item *items, size_t count,
		   const struct tensorfs_options *options, struct tensorfs_request **share)
{
	if (!share)
		return tfs_fail(tfs_last_error(), -EINVAL, "there is no place for the share");

	int err =
		tfs_request_start(fs, TENSORFS_OP_SHARE, step, items, count, options, false, share);

	if (!err && (err = tensorfs_wait(*share))) {
		tensorfs_request_free(*share);
		*share = NULL;
	}
	return err;
}

static int check_share(struct tensorfs_request *share, const struct tensorfs_options *options,
		       struct tfs_why *why)
{
	if (!share || share->op != TENSORFS_OP_SHARE)
		return tfs_fail(why, -EINVAL, "the request is not a share");

	int err = tfs_connection_check(share->session->fs, why);

	if (!err && !share->is_finished)
		tensorfs_wait(share);
	return err || !options ? err : tfs_options_check(options, why);
}

/* Entries without a handle have been kept by an earlier call, which then failed. */
static int run(struct tensorfs_request *share, enum tensorfs_op op,
	       const struct tensorfs_options *options, struct tfs_why *why)
{
	struct tensorfs_batch *batch = share->batch;

	tfs_request_set_options(share, options);
	tfs_request_set_async(share, false);
	batch->terms.timeout_ms = 0;
	batch->terms.flags = share->options.flags & TENSORFS_NO_WAIT;
	for (size_t i = 0; i < share->count; i++)
		share->entries[i].status = share->entries[i].handle ? 0 : -ENOENT;

	int err = tfs_request_submit(share, op, why);

	if (!err)
		err = tfs_request_await(share, why);
	if (err || !batch->status)
		return err;
	return tfs_fail(why, tfs_request_status(share, batch->status), "%s", batch->message);
}

int tensorfs_withdraw(struct tensorfs_request *share, const struct tensorfs_options *options)
{
	struct tfs_why *why = tfs_last_error();
	int err = check_share(share, options, why);

	if (!share || share->op != TENSORFS_OP_SHARE || !share->token)
		return err;
	if (!err && !share->is_given_up)
		err = run(share, TENSORFS_OP_WITHDRAW, options, why);
	tfs_request_revoke(share);
	tfs_request_release(share);
	/* The keys have gone with the node, which is all that was asked. */
	return err == -ENOTCONN && share->session->is_lost ? 0 : err;
}

int tensorfs_keep(struct tensorfs_request *share, const struct tensorfs_options *options)
{
	struct tfs_why *why = tfs_last_error();
	int err = check_share(share, options, why);

	if (err || share->is_kept)
		return err;
	if (!share->token)
		return tfs_fail(why, -EINVAL,
				"the share has been withdrawn, so nothing is left to keep");
	if (share->is_given_up)
		return tfs_session_fail_silent(share->session, why);
	err = run(share, TENSORFS_OP_KEEP, options, why);
	share->is_kept = !err;
	if (!err)
		tfs_request_revoke(share);
	return err;
}
