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

static int read_secret(int fd, const char *path, struct tfs_secret *secret, struct tfs_why *why)
{
	struct stat status;
	ssize_t size = read(fd, secret->bytes, sizeof(secret->bytes));

	if (size < 0 || fstat(fd, &status))
		return tfs_fail_errno(why, "cannot read the secret file %s", path);
	if (status.st_mode & S_IROTH)
		return tfs_fail(why, -EACCES,
				"everyone can read the secret file %s; run chmod 600 on it", path);

	/* Editors and copying add line ends, which must not make it another secret. */
	secret->size = (size_t)size;
	while (secret->size && isspace(secret->bytes[secret->size - 1]))
		secret->size--;
	if (secret->size < SECRET_MIN || (size_t)size == sizeof(secret->bytes))
		return tfs_fail(
			why, -EINVAL,
			"the secret file %s must hold %d to %zu bytes; remove it to have one made",
			path, SECRET_MIN, sizeof(secret->bytes) - 1);
	return 0;
}

int tfs_secret_load(const char *path, struct tfs_secret *secret, struct tfs_why *why)
{
	int err = access(path, F_OK) && errno == ENOENT ? create(path, why) : 0;

	if (err)
		return err;

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return tfs_fail_errno(why, "cannot open the secret file %s", path);
	err = read_secret(fd, path, secret, why);
	close(fd);
	return err;
}

void tfs_secret_prove(const struct tfs_secret *secret, struct tfs_bytes challenge,
		      uint8_t proof[TFS_PROOF_SIZE])
{
	if (!HMAC(EVP_sha256(), secret->bytes, (int)secret->size, challenge.data, challenge.size,
		  proof, NULL))
		tfs_out_of_memory();
}

bool tfs_secret_verify(const struct tfs_secret *secret, struct tfs_bytes challenge,
		       const uint8_t proof[TFS_PROOF_SIZE])
{
	uint8_t expected[TFS_PROOF_SIZE];

	tfs_secret_prove(secret, challenge, expected);
	return !CRYPTO_memcmp(expected, proof, sizeof(expected));
}
