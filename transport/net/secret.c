/* Loads or creates the secret file, and makes and checks proofs of the secret. */
#include "transport/net/secret.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"

#define SECRET_MIN 8
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define HALF (TFS_PROOF_SIZE / 2)

void tfs_random(void *bytes, size_t size)
{
	/* It takes up to 256 bytes, and can then fail only on a kernel from before Linux 3.17. */
	if (getentropy(bytes, size))
		abort();
}

static bool write_random_hex(int fd)
{
	uint64_t words[4];

	tfs_random(words, sizeof(words));
	return dprintf(fd, "%016lx%016lx%016lx%016lx\n", words[0], words[1], words[2], words[3]) >
		       0 &&
	       !fsync(fd);
}

/* link() is atomic and never replaces, on NFS too, so nobody can read half a secret. */
static int create(const char *path, struct tfs_why *why)
{
	char temporary[PATH_MAX];
	int err = 0;

	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);

	int fd = mkostemp(temporary, O_CLOEXEC);

	if (fd < 0 || !write_random_hex(fd) || (link(temporary, path) && errno != EEXIST))
		err = tfs_fail_errno(why, "cannot make the secret file %s", path);
	if (fd >= 0) {
		unlink(temporary);
		close(fd);
	}
	return err;
}

/* Editors and copying add these, which must not make it another secret. */
static void trim(struct tfs_secret_value *value)
{
	size_t mark = strlen(BYTE_ORDER_MARK);
	size_t start =
		value->size >= mark && !memcmp(value->bytes, BYTE_ORDER_MARK, mark) ? mark : 0;

	while (start < value->size && isspace(value->bytes[start]))
		start++;
	while (value->size > start && isspace(value->bytes[value->size - 1]))
		value->size--;
	value->size -= start;
	memmove(value->bytes, value->bytes + start, value->size);
}

static int read_value(int fd, const char *path, struct tfs_secret_value *value, struct tfs_why *why)
{
	struct stat status;
	ssize_t size = read(fd, value->bytes, sizeof(value->bytes));

	if (size < 0 || fstat(fd, &status))
		return tfs_fail_errno(why, "cannot read the secret file %s", path);
	if (status.st_mode & S_IROTH)
		return tfs_fail(why, -EACCES,
				"everyone can read the secret file %s; run chmod 600 on it", path);
	value->size = (size_t)size;
	trim(value);
	if (value->size < SECRET_MIN || (size_t)size == sizeof(value->bytes))
		return tfs_fail(
			why, -EINVAL,
			"the secret file %s must hold %d to %zu bytes; copy it from another node, or remove it",
			path, SECRET_MIN, sizeof(value->bytes) - 1);
	return 0;
}

static int read_file(const char *path, struct tfs_secret_value *value, struct tfs_why *why)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return tfs_fail_errno(why, "cannot open the secret file %s", path);

	int err = read_value(fd, path, value, why);

	close(fd);
	return err;
}

/*
 * The next one first: if it is renamed over the other meanwhile, it is read twice, and not missed.
 */
int tfs_secret_read(const char *path, struct tfs_secret *secret, struct tfs_why *why)
{
	char next[PATH_MAX + sizeof(TFS_NEXT_SECRET_SUFFIX)];

	snprintf(next, sizeof(next), "%s" TFS_NEXT_SECRET_SUFFIX, path);

	int err = read_file(next, &secret->values[1], why);

	if (err && err != -ENOENT && err != -ENAMETOOLONG)
		return err;

	bool has_next = !err;

	err = read_file(path, &secret->values[0], why);
	secret->count =
		!err && has_next && !tfs_secret_equals(&secret->values[0], &secret->values[1]) ? 2
											       : 1;
	return err;
}

int tfs_secret_load(const char *path, struct tfs_secret *secret, struct tfs_why *why)
{
	int err = access(path, F_OK) && errno == ENOENT ? create(path, why) : 0;

	return err ? err : tfs_secret_read(path, secret, why);
}

void tfs_secret_derive(const struct tfs_secret_value *value, struct tfs_bytes input,
		       uint8_t output[TFS_PROOF_SIZE])
{
	if (!HMAC(EVP_sha256(), value->bytes, (int)value->size, input.data, input.size, output,
		  NULL))
		tfs_out_of_memory();
}

void tfs_secret_prove(const struct tfs_secret *secret, struct tfs_bytes challenge,
		      uint8_t proof[TFS_PROOF_SIZE])
{
	uint8_t next[TFS_PROOF_SIZE];

	tfs_secret_derive(&secret->values[0], challenge, proof);
	if (secret->count < 2)
		return;
	tfs_secret_derive(&secret->values[1], challenge, next);
	memcpy(proof + HALF, next + HALF, HALF);
}

bool tfs_secret_verify(const struct tfs_secret *secret, struct tfs_bytes challenge,
		       const uint8_t proof[TFS_PROOF_SIZE])
{
	uint8_t expected[TFS_PROOF_SIZE];

	for (size_t i = 0; i < secret->count; i++) {
		tfs_secret_derive(&secret->values[i], challenge, expected);
		if (!CRYPTO_memcmp(expected, proof, HALF) ||
		    !CRYPTO_memcmp(expected + HALF, proof + HALF, HALF))
			return true;
	}
	return false;
}

bool tfs_secret_is_outdated(const struct tfs_secret *secret, struct tfs_bytes challenge,
			    const uint8_t proof[TFS_PROOF_SIZE])
{
	uint8_t present[TFS_PROOF_SIZE];

	tfs_secret_derive(&secret->values[0], challenge, present);
	return secret->count > 1 && !CRYPTO_memcmp(present + HALF, proof + HALF, HALF);
}
