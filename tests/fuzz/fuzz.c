#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <stdio.h>

#define MARK "\n@@\n"
#define MARK_SIZE (sizeof(MARK) - 1)
#define ACTS_MAX 64

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *seed_folder;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	seed_folder = getenv("TENSORFS_FUZZ_SEEDS");
	if (seed_folder)
		fuzz_make_seeds();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_one((struct tfs_bytes){ data, size });
	return 0;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
	abort();
}

void seed_save(struct tfs_buf *seed)
{
	static unsigned count;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/seed-%03u", seed_folder, count++);

	FILE *file = fopen(path, "w");

	require(file && fwrite(seed->data, 1, seed->size, file) == seed->size && !fclose(file));
	tfs_buf_finish(seed);
}

void seed_save_text(const char *text)
{
	struct tfs_buf seed = { 0 };

	tfs_buf_append(&seed, text, strlen(text));
	seed_save(&seed);
}

void script_begin_act(struct tfs_buf *script, uint8_t kind)
{
	if (script->size)
		tfs_buf_append(script, MARK, MARK_SIZE);
	tfs_put_u8(script, kind);
}

void script_play(struct tfs_bytes script, void (*act)(uint8_t kind, struct tfs_reader *arguments))
{
	if (!script.size)
		return;

	const uint8_t *next = script.data, *end = next + script.size;

	for (int acts = 0; next < end && acts < ACTS_MAX; acts++) {
		const uint8_t *mark = memmem(next, (size_t)(end - next), MARK, MARK_SIZE);
		size_t size = (size_t)((mark ? mark : end) - next);
		void *copy = tfs_memdup(next, size);
		struct tfs_reader arguments = tfs_reader_of((struct tfs_bytes){ copy, size });

		act(tfs_get_u8(&arguments), &arguments);
		free(copy);
		next = mark ? mark + MARK_SIZE : end;
	}
}

struct tfs_bytes take_rest(struct tfs_reader *reader)
{
	struct tfs_bytes rest = { reader->next, reader->left };

	reader->left = 0;
	return rest;
}

char *text_of(struct tfs_bytes bytes)
{
	char *text = strndup(bytes.size ? bytes.data : "", bytes.size);

	require(text);
	return text;
}

bool same_bytes(const struct tfs_buf *one, const struct tfs_buf *other)
{
	return one->size == other->size &&
	       (!one->size || !memcmp(one->data, other->data, one->size));
}
