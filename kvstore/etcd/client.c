#include "kvstore/etcd/client.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"

#define PASSWORD_MAX 1024
#define DOUBLINGS_MAX 3

/* etcd hashes the password, slowly on purpose. */
#define LOGIN_MS 2000

enum grpc_code {
	GRPC_NOT_FOUND = 5,
	GRPC_PERMISSION_DENIED = 7
};

struct exchange {
	const char *path;
	json_t *request;
	tfs_etcd_reply_fn *on_reply;
	void *context;
	bool is_stream, is_login, was_answered;
};

/* It is read at each login, so that it can be changed under a running node. */
static int read_password(const char *path, char password[PASSWORD_MAX + 1], struct tfs_why *why)
{
	FILE *file = fopen(path, "re");

	if (!file) {
		tfs_fail_errno(why, "cannot read --etcd-password-file %s", path);
		return -EACCES;
	}
	password[fread(password, 1, PASSWORD_MAX, file)] = '\0';
	fclose(file);

	size_t length = strcspn(password, "\r\n");

	password[length] = '\0';
	if (!length || length == PASSWORD_MAX)
		return tfs_fail(why, -EACCES,
				"the first line of %s must be the password, of 1 to %d bytes", path,
				PASSWORD_MAX - 1);
	return 0;
}

static int check_files(const struct tfs_etcd_access *given, struct tfs_why *why)
{
	const char *const files[][2] = { { "--etcd-ca", given->ca_file },
					 { "--etcd-cert", given->cert_file },
					 { "--etcd-key", given->key_file },
					 { "--etcd-password-file", given->password_file } };

	for (size_t i = 0; i < TFS_COUNT(files); i++)
		if (*files[i][1] && access(files[i][1], R_OK))
			return tfs_fail_errno(why, "cannot read %s %s", files[i][0], files[i][1]);
	return 0;
}

int tfs_etcd_init(struct tfs_etcd *etcd, const struct tfs_etcd_address *address,
		  const struct tfs_etcd_access *access, struct tfs_why *why)
{
	int err = check_files(access, why);

	*etcd = (struct tfs_etcd){ .address = address, .access = access, .patience_ms = 1000 };
	return err ? err : tfs_etcd_http_create(access, &etcd->http, why);
}

void tfs_etcd_finish(struct tfs_etcd *etcd)
{
	tfs_etcd_http_destroy(etcd->http);
	free(etcd->token);
}

/* Several of these share a code with other errors, so only their words tell them apart. */
static int translate(uint64_t code, const char *message, struct tfs_why *why)
{
	static const struct {
		const char *words;
		int err;
		const char *advice;
	} known[] = {
		{ "invalid auth token", -EKEYEXPIRED, "" },
		{ "revision of auth store is old", -EKEYEXPIRED, "" },
		{ "revision in header is old", -EKEYEXPIRED, "" },
		{ "user name is empty", -EKEYEXPIRED, "" },
		{ "authentication is not enabled", -ENOKEY, "" },
		{ "authentication failed", -EACCES,
		  "; check --etcd-user and --etcd-password-file" },
		{ "request is too large", -E2BIG, "; raise its --max-request-bytes" },
		{ "larger than max", -E2BIG, "; raise its --max-request-bytes" },
		{ "database space exceeded", -ENOSPC, "; " TFS_ETCD_FULL_MEND },
		{ "revision has been compacted", -ERANGE, "" },
		{ "is a future revision", -ERANGE, "" },
	};

	for (size_t i = 0; i < TFS_COUNT(known); i++)
		if (strstr(message, known[i].words))
			return tfs_fail(why, known[i].err, "%s%s", message, known[i].advice);
	if (code == GRPC_PERMISSION_DENIED)
		return tfs_fail(why, -EACCES, "%s; let --etcd-user read and write the prefix",
				message);
	return tfs_fail(why, code == GRPC_NOT_FOUND && strstr(message, "lease") ? -ENOENT : -EIO,
			"%s", message);
}

/* A stream wraps each reply in "result" and its error in "error". A plain call does neither. */
static int dispatch(struct exchange *exchange, json_t *json, struct tfs_why *why)
{
	json_t *result = json_object_get(json, "result"), *error = json_object_get(json, "error");
	json_t *reply = result ? result : json;

	if (json_object_get(reply, "header")) {
		exchange->was_answered = true;
		return exchange->on_reply(exchange->context, reply, why);
	}
	if (!json_is_object(error))
		error = json;
	if (!*tfs_etcd_get_text(error, "message"))
		return tfs_fail(why, -EPROTO, "it does not answer as etcd 3.4 or later does");
	return translate(tfs_etcd_get_number(error, "code") |
				 tfs_etcd_get_number(error, "grpc_code"),
			 tfs_etcd_get_text(error, "message"), why);
}

static int on_line(void *context, struct tfs_bytes line, struct tfs_why *why)
{
	json_t *json = json_loadb(line.data, line.size, 0, NULL);

	if (!json && memmem(line.data, line.size, "CommonName", strlen("CommonName")))
		return tfs_fail(
			why, -EACCES,
			"where it has users, it takes only an --etcd-cert that has no common name");
	if (!json && memmem(line.data, line.size, "404 page", strlen("404 page")))
		return tfs_fail(
			why, -EPROTO,
			"it has no JSON gateway; it must be 3.4 or later, and with --config-file it needs enable-grpc-gateway: true");
	if (!json)
		return tfs_fail(why, -EPROTO, "it says '%.*s', as etcd 3.4 or later would not",
				(int)tfs_min(line.size, 60), (const char *)line.data);

	int err = dispatch(context, json, why);

	json_decref(json);
	return err;
}

static int post(struct tfs_etcd *etcd, struct exchange *exchange, struct tfs_why *why)
{
	char *body = json_dumps(exchange->request, JSON_COMPACT);
	struct tfs_etcd_post post = {
		.host = etcd->address->hosts[etcd->host],
		.path = exchange->path,
		.body = body,
		.token = etcd->token && *etcd->token ? etcd->token : NULL,
		.timeout_ms = (etcd->patience_ms << etcd->silent_rounds) +
			      (exchange->is_login ? LOGIN_MS : 0),
		.is_stream = exchange->is_stream,
		.on_line = on_line,
		.context = exchange,
	};

	if (!body)
		tfs_out_of_memory();
	exchange->was_answered = false;

	int err = tfs_etcd_http_post(etcd->http, &post, why);

	explicit_bzero(body, strlen(body));
	free(body);
	if (!err && (exchange->is_stream || !exchange->was_answered))
		return tfs_fail(why, -EPROTO, "it has hung up");
	return err;
}

static int keep_token(void *context, json_t *reply, struct tfs_why *why)
{
	struct tfs_etcd *etcd = context;
	const char *token = tfs_etcd_get_text(reply, "token");

	for (const char *letter = token; *letter; letter++)
		if (!isgraph((unsigned char)*letter))
			return tfs_fail(why, -EPROTO, "its token is malformed");
	free(etcd->token);
	etcd->token = tfs_strdup(token);
	return 0;
}

static int log_in(struct tfs_etcd *etcd, struct tfs_why *why)
{
	struct exchange login = { "auth/authenticate", NULL, keep_token, etcd, .is_login = true };
	char password[PASSWORD_MAX + 1];
	int err = read_password(etcd->access->password_file, password, why);

	if (err)
		return err;
	login.request = json_pack("{ss ss}", "name", etcd->access->user, "password", password);
	explicit_bzero(password, sizeof(password));
	if (!login.request)
		return tfs_fail(why, -EACCES, "--etcd-user and the password must be UTF-8");
	err = post(etcd, &login, why);
	json_decref(login.request);
	if (err == -ENOKEY && !etcd->token)
		etcd->token = tfs_strdup("");
	return err == -ENOKEY ? 0 : err;
}

static int post_as_user(struct tfs_etcd *etcd, struct exchange *exchange, struct tfs_why *why)
{
	int err = etcd->access->user && !etcd->token ? log_in(etcd, why) : 0;

	if (!err)
		err = post(etcd, exchange, why);
	if (err != -EKEYEXPIRED && err != -ENOKEY)
		return err;
	if (!etcd->access->user)
		return tfs_fail(why, -EACCES,
				"it wants a user; give --etcd-user and --etcd-password-file");
	free(etcd->token);
	etcd->token = NULL;
	err = log_in(etcd, why);
	return err ? err : post(etcd, exchange, why);
}

static int try_host(struct tfs_etcd *etcd, struct exchange *exchange, struct tfs_why *why)
{
	int err = post_as_user(etcd, exchange, why);

	if (err)
		tfs_why_set(why, "etcd at %s: %s", etcd->address->hosts[etcd->host], why->text);
	return err;
}

static int try_hosts(struct tfs_etcd *etcd, struct exchange *exchange, struct tfs_why *why)
{
	struct tfs_why refusal;
	bool was_refused = false, was_silent = false;
	int err = 0;

	for (size_t i = 0; i < etcd->address->count; i++) {
		err = try_host(etcd, exchange, why);
		if (!err || err == -ENOENT || err == -E2BIG || err == -ENOSPC || err == -ERANGE ||
		    err == -ECANCELED) {
			etcd->silent_rounds = 0;
			return err;
		}
		if (err == -EACCES)
			refusal = *why;
		was_refused |= err == -EACCES;
		was_silent |= err == -ETIMEDOUT;
		etcd->host = (etcd->host + 1) % etcd->address->count;
	}
	etcd->silent_rounds = was_silent ? tfs_min(etcd->silent_rounds + 1, DOUBLINGS_MAX) : 0;

	/* That says more than the silence of another host. */
	return was_refused ? tfs_fail(why, -EACCES, "%s", refusal.text) : err;
}

static int keep_reply(void *context, json_t *reply, struct tfs_why *why)
{
	json_t **kept = context;

	json_decref(*kept);
	*kept = json_incref(reply);
	return 0;
}

int tfs_etcd_call(struct tfs_etcd *etcd, const char *path, json_t *request, json_t **reply,
		  struct tfs_why *why)
{
	*reply = NULL;

	int err = try_hosts(etcd, &(struct exchange){ path, request, keep_reply, reply }, why);

	json_decref(request);
	if (err) {
		json_decref(*reply);
		*reply = NULL;
	}
	return err;
}

int tfs_etcd_stream(struct tfs_etcd *etcd, const char *path, json_t *request,
		    tfs_etcd_reply_fn *on_reply, void *context, struct tfs_why *why)
{
	struct exchange exchange = { path, request, on_reply, context, .is_stream = true };
	int err = try_host(etcd, &exchange, why);

	json_decref(request);
	return err;
}
