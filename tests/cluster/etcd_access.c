/* Being let into etcd: options, TLS and credentials. */
#include "tests/harness/etcd.h"
#include "tests/harness/harness.h"

static void assert_refused(const struct etcd *etcd, const char *flags, const char *words)
{
	assert_contains(node_refusal(node_create(NULL, etcd_flags(etcd, flags)), 1), words);
}

static const char *tls_flags(const char *ca, const char *client)
{
	const char *flags = format("--etcd-ca %s.pem", outside(ca));

	return client ? format("%s --etcd-cert %s.pem --etcd-key %s.key", flags, outside(client),
			       outside(client))
		      : flags;
}

static void tls_checks_both_ends(void **state)
{
	make_certificate("ca", NULL);
	make_certificate("server", "ca");
	make_certificate("client", "ca");
	make_certificate("other", NULL);

	struct etcd *etcd = etcd_cluster(
		1, format("--cert-file %s --key-file %s --trusted-ca-file %s --client-cert-auth",
			  outside("server.pem"), outside("server.key"), outside("ca.pem")));
	const char *flags = etcd_flags(etcd, tls_flags("ca", "client"));
	struct node *a = node_alone(flags);

	exchange_spread(a, node_alone(flags), "secure");
	assert_refused(etcd, tls_flags("other", "client"), "check --etcd-ca");
	assert_refused(etcd, tls_flags("ca", "other"), "check --etcd-cert");
	assert_refused(etcd, tls_flags("ca", NULL), "check --etcd-cert");
	assert_refused(etcd, tls_flags("absent", NULL), "cannot read --etcd-ca");
	assert_refused(etcd, "--timeout 1", "give --etcd-ca");
}

static void add_user(const struct etcd *etcd, const char *name)
{
	etcd_call(etcd, "auth/user/add", "{\"name\":\"%s\",\"password\":\"sesame\"}", name);
	etcd_call(etcd, "auth/role/add", "{\"name\":\"%s\"}", name);
	etcd_call(etcd, "auth/user/grant", "{\"user\":\"%s\",\"role\":\"%s\"}", name, name);
}

static const char *user_flags(const char *name, const char *password)
{
	const char *file = outside(format("%s.password", password));

	write_text(file, format("%s\n", password));
	return format("--etcd-user %s --etcd-password-file %s", name, file);
}

static void credentials_are_checked_and_tokens_renewed(void **state)
{
	struct etcd *etcd = etcd_cluster(1, "--bcrypt-cost 4");
	const char *flags = etcd_flags(etcd, user_flags("nodes", "sesame"));
	struct node *a = node_alone(flags); /* before etcd asks for any */

	add_user(etcd, "root");
	add_user(etcd, "nodes");
	add_user(etcd, "guest");
	etcd_call(
		etcd, "auth/role/grant",
		"{\"name\":\"nodes\",\"perm\":{\"permType\":2,\"key\":\"%s\",\"range_end\":\"%s\"}}",
		etcd_base64("/tensorfs/"), etcd_base64("/tensorfs0"));
	etcd_call(etcd, "auth/enable", "{}");
	exchange_spread(a, node_alone(flags), "let in");
	assert_refused(etcd, "", "give --etcd-user");
	assert_refused(etcd, user_flags("nodes", "wrong"), "check --etcd-user");
	assert_refused(etcd, user_flags("guest", "sesame"), "read and write the prefix");
	assert_refused(etcd, user_flags("nodes", ""), "must be the password");

	/* The kind of token changes, so none that was given out is any good. */
	make_certificate("jwt", NULL);
	etcd_kill(etcd);
	assert_becomes(sys_status(a, "frozen"), "no-lease");
	etcd->flags = format("--auth-token jwt,priv-key=%s,sign-method=HS256", outside("jwt.key"));
	etcd_restart(etcd);
	exchange_spread(node_alone(flags), a, "let in again");
}

static void etcd_without_its_gateway_is_told_how_to_get_one(void **state)
{
	assert_refused(etcd_cluster(1, "--enable-grpc-gateway=false"), "--timeout 1",
		       "enable-grpc-gateway: true");
}

static void bad_options_get_a_sentence(void **state)
{
	static const char *const cases[][2] = {
		{ "--discovery etcd://127.0.0.1", "is not HOST:PORT" },
		{ "--discovery etcd://127.0.0.1:1,", "is not HOST:PORT" },
		{ "--discovery etcd://127.0.0.1:65536", "is not HOST:PORT" },
		{ "--discovery 'etcd://[::1:1'", "is not HOST:PORT" },
		{ "--discovery 'etcd://127.0.0.1:1/a b'", "the prefix" },
		{ "--discovery etcd://me:word@127.0.0.1:1", "--etcd-password-file" },
		{ "--discovery etcd://127.0.0.1:1 --etcd-user me", "give both" },
		{ "--discovery etcd://127.0.0.1:1 --etcd-cert c", "give both" },
		{ "--discovery etcd://127.0.0.1:1 --etcd-cert c --etcd-key k", "needs --etcd-ca" },
		{ "--etcd-ca ca", "need --discovery" },
	};
	const char *nowhere = loopback_free_address();
	struct node *node = node_create(NULL, "");

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		node->flags = cases[i][0];
		assert_contains(node_refusal(node, 2), cases[i][1]);
	}
	node->flags = format("--discovery etcd://%s --timeout 1", nowhere);
	assert_contains(node_refusal(node, 1), format("etcd at %s", nowhere));
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(tls_checks_both_ends),
		cmocka_unit_test(credentials_are_checked_and_tokens_renewed),
		cmocka_unit_test(etcd_without_its_gateway_is_told_how_to_get_one),
		cmocka_unit_test(bad_options_get_a_sentence),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
