#include "kvstore/etcd/address.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "common/text.h"

#define DEFAULT_PREFIX "/tensorfs"

bool tfs_etcd_is_url(const char *url)
{
	return url && !strncmp(url, TFS_ETCD_SCHEME, strlen(TFS_ETCD_SCHEME));
}

static size_t span(const char *text, const char *punctuation)
{
	size_t length = 0;

	while (text[length] &&
	       (isalnum((unsigned char)text[length]) || strchr(punctuation, text[length])))
		length++;
	return length;
}

/* Strict, because it becomes part of a URL. */
static bool is_host_and_port(const char *text)
{
	bool is_bracketed = *text == '[';
	size_t length = is_bracketed ? span(text + 1, ":.") : span(text, "._-");
	const char *rest = text + is_bracketed + length;
	uint64_t port;

	if (!length || (is_bracketed && *rest++ != ']'))
		return false;
	return *rest == ':' && !tfs_parse_u64(rest + 1, &port) && port && port <= UINT16_MAX;
}

static int add_host(struct tfs_etcd_address *address, const char *text, size_t length,
		    struct tfs_why *why)
{
	if (address->count == TFS_ETCD_HOSTS_MAX)
		return tfs_fail(why, -EINVAL, "--discovery takes at most %d members of etcd",
				TFS_ETCD_HOSTS_MAX);

	char *host = address->hosts[address->count++];

	tfs_copy_text(host, tfs_min(length, TFS_ETCD_HOST_MAX) + 1, text);
	if (length > TFS_ETCD_HOST_MAX || !is_host_and_port(host))
		return tfs_fail(
			why, -EINVAL,
			"--discovery takes etcd://HOST:PORT[,HOST:PORT...][/PREFIX], and '%.60s' is not HOST:PORT",
			host);
	return 0;
}

static int set_prefix(struct tfs_etcd_address *address, const char *text, struct tfs_why *why)
{
	size_t length = span(text, "._-/");

	if (text[length] || length > TFS_ETCD_PREFIX_MAX)
		return tfs_fail(why, -EINVAL,
				"the prefix in --discovery takes up to %d letters, digits and ._-/",
				TFS_ETCD_PREFIX_MAX);
	while (length && text[length - 1] == '/')
		length--;
	tfs_copy_text(address->prefix, length ? length + 1 : sizeof(DEFAULT_PREFIX),
		      length ? text : DEFAULT_PREFIX);
	return 0;
}

int tfs_etcd_address_parse(const char *url, struct tfs_etcd_address *address, struct tfs_why *why)
{
	const char *next = url + strlen(TFS_ETCD_SCHEME);

	address->count = 0;
	if (strchr(url, '@'))
		return tfs_fail(
			why, -EINVAL,
			"every user can read a command line, so give credentials with --etcd-user and --etcd-password-file");
	for (;; next++) {
		size_t length = strcspn(next, ",/");
		int err = add_host(address, next, length, why);

		if (err)
			return err;
		next += length;
		if (*next != ',')
			return set_prefix(address, next, why);
	}
}

int tfs_etcd_check_options(const char *url, const struct tfs_etcd_access *access,
			   struct tfs_why *why)
{
	struct tfs_etcd_address address;

	if (!*access->cert_file != !*access->key_file)
		return tfs_fail(why, -EINVAL, "give both --etcd-cert and --etcd-key, or neither");
	if (*access->cert_file && !*access->ca_file)
		return tfs_fail(why, -EINVAL, "--etcd-cert needs --etcd-ca, which turns TLS on");
	if (!access->user != !*access->password_file)
		return tfs_fail(why, -EINVAL,
				"give both --etcd-user and --etcd-password-file, or neither");
	if (access->user && strchr(access->user, ':'))
		return tfs_fail(
			why, -EINVAL,
			"--etcd-user takes only the name; the password goes in --etcd-password-file");
	if (tfs_etcd_is_url(url))
		return tfs_etcd_address_parse(url, &address, why);
	if (*access->ca_file || access->user)
		return tfs_fail(why, -EINVAL,
				"the --etcd options need --discovery etcd://HOST:PORT");
	return 0;
}
