/* CUDA_VISIBLE_DEVICES numbers GPUs anew in each process, so they are matched by UUID. */
#include <string.h>

#include "client/connection.h"
#include "common/text.h"

static void match_uuids(struct tfs_session *session)
{
	for (uint32_t i = 0; i < TENSORFS_GPUS_MAX; i++)
		session->ordinals[i] = -1;
	for (int gpu = 0; gpu < session->fs->gpu_count; gpu++) {
		struct tfs_gpu_info info;

		if (tfs_gpu_describe(gpu, &info, NULL))
			continue;
		for (uint32_t i = 0; i < session->info.gpu_count; i++)
			if (!memcmp(info.uuid, session->info.gpus[i].bytes, sizeof(info.uuid)))
				session->ordinals[i] = gpu;
	}
	session->has_ordinals = true;
}

/*
 * What it finds never changes afterwards, so callers read it without the lock. With a session, it
 * also finds that node's GPUs among this process's.
 */
static int load_driver(struct tensorfs *fs, struct tfs_session *session, struct tfs_why *why)
{
	int err = 0;

	pthread_mutex_lock(&fs->gpu_lock);
	if (!fs->has_driver) {
		err = tfs_gpus_open(&fs->gpu_count, why);
		fs->has_driver = !err;
	}
	if (!err && session && !session->has_ordinals)
		match_uuids(session);
	pthread_mutex_unlock(&fs->gpu_lock);
	return err;
}

int tfs_gpu_of_device(struct tensorfs *fs, uint32_t device, int *gpu, struct tfs_why *why)
{
	*gpu = TFS_HOST;
	if (device <= TENSORFS_HOST)
		return 0;
	if (load_driver(fs, NULL, why))
		return tfs_fail(why, -ENODEV, "this process has no %s: %s",
				tfs_space_text(device).text, why->text);
	if (device - TENSORFS_GPU(0) >= (uint32_t)fs->gpu_count)
		return tfs_fail(
			why, -ENODEV,
			"this process has no %s: it sees %d GPUs; check CUDA_VISIBLE_DEVICES",
			tfs_space_text(device).text, fs->gpu_count);
	*gpu = (int)(device - TENSORFS_GPU(0));
	return 0;
}

int tfs_space_of_device(struct tfs_session *session, uint32_t device, uint32_t *space,
			struct tfs_why *why)
{
	int gpu = TFS_HOST;
	int err = session->info.gpu_count ? tfs_gpu_of_device(session->fs, device, &gpu, why) : 0;

	*space = device;
	if (err || device <= TENSORFS_HOST)
		return err;
	if (session->info.gpu_count)
		load_driver(session->fs, session, NULL);
	for (uint32_t i = 0; i < session->info.gpu_count; i++) {
		*space = TENSORFS_GPU(i);
		if (session->ordinals[i] == gpu)
			return 0;
	}
	return tfs_fail(
		why, -ENODEV,
		"node %s does not have this process's %s; see its --gpus and .sys/events, or keep the tensor on device cpu",
		session->info.node, tfs_space_text(device).text);
}

int tfs_gpu_of_space(struct tfs_session *session, uint32_t space, int *gpu, struct tfs_why *why)
{
	uint32_t index = space - TENSORFS_GPU(0);

	*gpu = TFS_HOST;
	if (space == TENSORFS_HOST)
		return 0;

	int err = index < session->info.gpu_count
			  ? load_driver(session->fs, session, why)
			  : tfs_fail(why, -EPROTO, "the node named a GPU that it lacks");

	if (err)
		return err;
	if (session->ordinals[index] < 0)
		return tfs_fail(
			why, -ENODEV,
			"the tensor is on %s, which this process cannot see; ask for another device, or check CUDA_VISIBLE_DEVICES",
			tfs_uuid_text(session->info.gpus[index].bytes).text);
	*gpu = session->ordinals[index];
	return 0;
}

uint32_t tfs_device_of_space(struct tfs_session *session, uint32_t space)
{
	int gpu;

	if (tfs_gpu_of_space(session, space, &gpu, NULL))
		return TENSORFS_AUTO;
	return gpu == TFS_HOST ? TENSORFS_HOST : TENSORFS_GPU(gpu);
}
