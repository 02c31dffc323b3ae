/*
 * Plays seeded file operations on a local folder and, each through any node, on a step, and
 * compares every result. TENSORFS_TEST_SEEDS asks for more seeds, and TENSORFS_TEST_SEED for one.
 */
#include <limits.h>

#include "tests/harness/harness.h"
#include "tests/harness/user.h"

enum {
	MOVES = 1500,
	PIECES = 3,
	SEEDS = 2
};

/* Everything that any operation may need, so that both plays of it get the same. */
struct move {
	const char *root;
	const char *path, *other_path, *target;
	struct {
		size_t offset, size;
	} pieces[PIECES];
	unsigned seed;
	mode_t mode;
	bool is_there; /* it leads to something, so that opening it to read does not wait */
};

static size_t below(unsigned *seed, size_t limit)
{
	return (size_t)rand_r(seed) % limit;
}

static const char *any_path(unsigned *seed)
{
	static const char *const names[] = { "a", "b c", "5%;", "ж\n", ".d" };
	const char *path = names[below(seed, COUNT_OF(names))];

	for (size_t depth = below(seed, 5) / 2; depth; depth--)
		path = format("%s/%s", names[below(seed, 3)], path);
	return path;
}

/* Mostly small, and now and then past what rides in a message or in one write. */
static size_t any_size(unsigned *seed)
{
	static const size_t limits[] = { 2, 100, 100, 10 * KIB, 10 * KIB, 100 * KIB, 1200 * KIB };

	return below(seed, limits[below(seed, COUNT_OF(limits))]);
}

static struct move any_move(unsigned *seed)
{
	struct move move = { .path = any_path(seed) };

	move.other_path = any_path(seed);
	move.target = any_path(seed);
	move.seed = (unsigned)rand_r(seed);
	move.mode = 0700 | (mode_t)below(seed, 0100);
	for (size_t i = 0; i < PIECES; i++) {
		move.pieces[i].offset = any_size(seed);
		move.pieces[i].size = any_size(seed);
	}
	return move;
}

static const char *path_of(const struct move *move)
{
	return format("%s/%s", move->root, move->path);
}

static const char *result(int64_t status)
{
	return status < 0 ? strerror(errno) : "done";
}

static const char *digest(int fd)
{
	static unsigned char bytes[64 * KIB];
	uint64_t hash = 0;
	off_t offset = 0;
	ssize_t size;

	for (; (size = pread(fd, bytes, sizeof(bytes), offset)) > 0; offset += size)
		for (ssize_t i = 0; i < size; i++)
			hash = hash * 1000003 + bytes[i];
	return size < 0 ? strerror(errno)
			: format("%lld bytes, %llx", (long long)offset, (unsigned long long)hash);
}

static const char *do_read(const struct move *move)
{
	int fd = open(path_of(move), O_RDONLY | (move->is_there ? 0 : O_NONBLOCK));
	const char *content = fd < 0 ? strerror(errno) : digest(fd);

	if (fd >= 0)
		must(close(fd));
	return content;
}

static void write_pieces(int fd, const struct move *move)
{
	static char bytes[1200 * KIB];

	for (unsigned i = 0; i < PIECES; i++) {
		size_t size = move->pieces[i].size;

		pattern_fill(bytes, size, move->seed + i, 0);
		assert_int_equal(pwrite(fd, bytes, size, (off_t)move->pieces[i].offset), size);
	}
}

static void write_by_mapping(int fd, const struct move *move)
{
	size_t offset = move->pieces[0].offset, size = offset + move->pieces[0].size + 1;

	must(ftruncate(fd, (off_t)size));

	char *mapping = map_file(fd, size, PROT_READ | PROT_WRITE);

	pattern_fill(mapping + offset, size - offset, move->seed, 0);
	must(munmap(mapping, size));
}

static void shrink_and_grow(int fd, const struct move *move)
{
	must(ftruncate(fd, (off_t)move->pieces[1].size));
	assert_int_equal(posix_fallocate(fd, 0, (off_t)move->pieces[2].size + 1), 0);
}

static const char *edit(const struct move *move, int flags,
			void (*change)(int, const struct move *))
{
	int fd = open(path_of(move), flags, move->mode);

	if (fd < 0)
		return strerror(errno);
	change(fd, move);

	const char *seen = flags & O_RDWR ? digest(fd) : "done";

	must(close(fd));

	/* Only an open waits for the publish however long that takes. */
	must(close(open_to_read(path_of(move))));
	return seen;
}

static const char *do_replace(const struct move *move)
{
	return edit(move, O_WRONLY | O_CREAT | O_TRUNC, write_pieces);
}

static const char *do_create(const struct move *move)
{
	return edit(move, O_RDWR | O_CREAT | O_EXCL, write_pieces);
}

static const char *do_append(const struct move *move)
{
	return edit(move, O_WRONLY | O_CREAT | O_APPEND, write_pieces);
}

static const char *do_patch(const struct move *move)
{
	return edit(move, O_RDWR, write_pieces);
}

static const char *do_map(const struct move *move)
{
	return edit(move, O_RDWR | O_CREAT, write_by_mapping);
}

static const char *do_resize(const struct move *move)
{
	return edit(move, O_RDWR, shrink_and_grow);
}

static const char *do_truncate(const struct move *move)
{
	return result(truncate(path_of(move), (off_t)move->pieces[0].size));
}

static const char *do_mkdir(const struct move *move)
{
	return result(mkdir(path_of(move), move->mode));
}

static const char *do_rmdir(const struct move *move)
{
	return result(rmdir(path_of(move)));
}

static const char *do_unlink(const struct move *move)
{
	return result(unlink(path_of(move)));
}

static const char *do_symlink(const struct move *move)
{
	return result(symlink(move->target, path_of(move)));
}

static const char *do_chmod(const struct move *move)
{
	return result(chmod(path_of(move), move->mode));
}

static const char *do_rename(const struct move *move)
{
	struct stat status;

	if (!lstat(path_of(move), &status) && S_ISDIR(status.st_mode))
		return "a folder, which a mount does not rename";
	return result(rename(path_of(move), format("%s/%s", move->root, move->other_path)));
}

static const char *do_touch(const struct move *move)
{
	const struct timespec times[] = { { 0, UTIME_OMIT }, { move->seed, move->seed % 1000 } };
	struct stat status;

	if (utimensat(AT_FDCWD, path_of(move), times, AT_SYMLINK_NOFOLLOW))
		return strerror(errno);
	must(lstat(path_of(move), &status));
	return format("%lld.%09ld", (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

static const char *do_look(const struct move *move)
{
	char target[PATH_MAX] = "";
	struct stat status;

	if (lstat(path_of(move), &status))
		return strerror(errno);
	if (S_ISDIR(status.st_mode))
		return format("%o [%s]", status.st_mode, listing(path_of(move)));
	if (S_ISLNK(status.st_mode))
		must(readlink(path_of(move), target, sizeof(target) - 1));
	return format("%o %lld %s", status.st_mode, (long long)status.st_size, target);
}

static const struct operation {
	const char *name;
	const char *(*play)(const struct move *move);
	size_t weight;
} operations[] = {
	{ "replace", do_replace, 1 },	{ "create", do_create, 1 },   { "append", do_append, 1 },
	{ "patch", do_patch, 2 },	{ "map", do_map, 1 },	      { "resize", do_resize, 2 },
	{ "truncate", do_truncate, 2 }, { "mkdir", do_mkdir, 4 },     { "rmdir", do_rmdir, 4 },
	{ "unlink", do_unlink, 5 },	{ "symlink", do_symlink, 1 }, { "rename", do_rename, 4 },
	{ "chmod", do_chmod, 1 },	{ "touch", do_touch, 1 },     { "read", do_read, 4 },
	{ "look", do_look, 5 },
};

static const struct operation *any_operation(unsigned *seed)
{
	for (;;) {
		const struct operation *operation = &operations[below(seed, COUNT_OF(operations))];

		if (below(seed, 5) < operation->weight)
			return operation;
	}
}

static const char *whole_tree(const char *root)
{
	return shell(
		"cd %s && { find . -mindepth 1 -printf '%%y %%m %%p %%l\\n' -type f -exec cksum {} +; } | sort",
		root);
}

static void play(struct node *const nodes[3], unsigned first_seed)
{
	const char *disk = outside(format("disk%u", first_seed));
	unsigned seed = first_seed;

	must(mkdir(disk, 0755));
	for (size_t i = 0; i < MOVES; i++) {
		const struct operation *operation = any_operation(&seed);
		const struct node *node = nodes[below(&seed, 3)];
		struct move move = any_move(&seed);

		move.root = disk;
		move.is_there = !access(path_of(&move), F_OK);

		const char *expected = format("%s", operation->play(&move));

		move.root = at(node, "%u", first_seed);

		const char *found = operation->play(&move);

		if (!same_text(expected, found))
			fail_because(
				"seed %u, move %zu, %s of '%s' on node %s: '%s', but on a disk '%s'",
				first_seed, i, operation->name, move.path, node->name, found,
				expected);
	}
	assert_string_equal(whole_tree(at(nodes[0], "%u", first_seed)), whole_tree(disk));
	must(rmdir(at(nodes[1], "%u", first_seed)));
	shell("rm -r %s", disk);
}

static unsigned setting(const char *name, unsigned otherwise)
{
	return getenv(name) ? (unsigned)strtoul(getenv(name), NULL, 10) : otherwise;
}

static void random_operations_agree_with_a_local_folder(void **state)
{
	struct cluster nodes = cluster_trio("");
	unsigned first = setting("TENSORFS_TEST_SEED", 1);
	unsigned count = setting("TENSORFS_TEST_SEEDS", getenv("TENSORFS_TEST_SEED") ? 1 : SEEDS);

	invite_inspection();
	for (unsigned seed = first; seed < first + count; seed++)
		play((struct node *[]){ nodes.a, nodes.b, nodes.c }, seed);
	assert_settles(nodes.a, 0);
	assert_settles(nodes.b, 0);
	assert_settles(nodes.c, 0);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(random_operations_agree_with_a_local_folder),
	};

	return cases_run(cases, COUNT_OF(cases), CASES_BOTH_READ_PATHS | CASES_SLOW);
}
