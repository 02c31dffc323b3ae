/* Any text as a key, as a file name and as a task. */
#include <inttypes.h>

#include "tensor/edge.h"
#include "tests/fuzz/fuzz.h"

static void check_sentence(const struct tfs_why *why)
{
	require(*why->text);
	for (const char *letter = why->text; *letter; letter++)
		require((unsigned char)*letter >= ' ');
}

static void check_escapes(const char *key)
{
	char *name = tfs_alloc(3 * strlen(key) + 1), *back = tfs_alloc(strlen(key) + 1);

	tfs_key_to_name(key, name);
	require(!strchr(name, '/') && !tfs_name_is_reserved(name));
	require(!tfs_key_append_name(back, strlen(key) + 1, name) && !strcmp(back, key));
	*back = '\0';
	require(tfs_key_append_name(back, strlen(key), name) == -ENAMETOOLONG);
	free(name);
	free(back);
}

static void check_spelling(const struct tfs_edge *edge, const char *spelling)
{
	struct tfs_edge again;

	require(!tfs_edge_parse(spelling, &again, NULL));
	require(!strcmp(again.canonical, edge->canonical));
	require(!strcmp(again.source_task, edge->source_task));
	require(!strcmp(again.target_task, edge->target_task));
	require(again.target_space == edge->target_space);
	require(again.any_incarnation || again.incarnation == UINT64_MAX);
}

static void check_edge(const char *key)
{
	char spelling[TFS_KEY_MAX + 1];
	struct tfs_edge edge;
	struct tfs_why why = { "" };
	int err = tfs_edge_parse(key, &edge, &why);

	require(tfs_key_is_edge(key) == !err);
	if (err) {
		check_sentence(&why);
		return;
	}
	check_escapes(edge.canonical);
	check_spelling(&edge, edge.canonical);
	tfs_edge_spell(edge.canonical, UINT64_MAX, spelling);
	check_spelling(&edge, spelling);
}

static void check_task(const char *text)
{
	char task[TFS_TASK_MAX + 1], again[TFS_TASK_MAX + 1];

	if (!tfs_task_parse(text, task))
		require(!tfs_task_parse(task, again) && !strcmp(task, again));
}

void fuzz_one(struct tfs_bytes input)
{
	char *text = text_of(input), key[TFS_KEY_MAX + 1] = "";
	struct tfs_why why = { "" };

	if (tfs_step_name_check(text, &why))
		check_sentence(&why);
	if (tfs_key_check(text, &why)) {
		check_sentence(&why);
	} else {
		check_escapes(text);
		check_edge(text);
	}
	if (!tfs_key_append_name(key, sizeof(key), text) && *key)
		check_escapes(key);
	tfs_edge_is_prefix(text);
	check_task(text);
	free(text);
}

void fuzz_make_seeds(void)
{
	static const char *const plain[] = { "w", "a/b", "a%2Fb%25%2E", ".abort", "..", "ps:12" };
	static const char *const devices[] = { "/job:worker/replica:0/task:1/device:GPU:3",
					       "/job:ps/task:0/cpu:0", "/device:CPU:0" };
	struct tfs_buf seed = { 0 };

	for (size_t i = 0; i < TFS_COUNT(plain); i++)
		seed_save_text(plain[i]);
	for (size_t i = 0; i < TFS_COUNT(devices); i++) {
		const char *target = devices[(i + 1) % TFS_COUNT(devices)];

		tfs_buf_printf(&seed, "%s;%016" PRIx64 ";%s;scope/grad;0:7", devices[i],
			       UINT64_C(0xabc), target);
		seed_save(&seed);
		tfs_buf_printf(&seed, "%s;*;%s;%0940d;1:2", devices[i], target, 0);
		seed_save(&seed);
	}
}
