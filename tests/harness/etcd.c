#include "tests/harness/etcd.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/harness/case.h"
#include "tests/harness/file.h"
#include "tests/harness/network.h"
#include "tests/harness/sys.h"

#define ANSWER_MAX (64 * KIB)
#define QUICK_ELECTIONS "--heartbeat-interval 30 --election-timeout 300"

static void launch(struct etcd *etcd)
{
	const char *url = format("%s://%s", etcd->has_tls ? "https" : "http", etcd->address);

	etcd->server = child_shell(
		"exec etcd --name %s --data-dir '%s' --initial-cluster %s " QUICK_ELECTIONS
		" --listen-client-urls %s --advertise-client-urls %s --listen-peer-urls http://%s"
		" --initial-advertise-peer-urls http://%s %s",
		etcd->name, etcd->data, etcd->cluster, url, url, etcd->peer_address,
		etcd->peer_address, etcd->flags);
	etcd->server->name = etcd->name;
}

static bool is_ready(struct etcd *etcd)
{
	if (!child_running(etcd->server))
		fail_because("%s ended with status %d", etcd->name, etcd->server->status);
	return strstr(child_output(etcd->server), "ready to serve client requests");
}

struct etcd *etcd_cluster(size_t count, const char *flags)
{
	struct etcd *members = scratch(count * sizeof(*members));
	int *held = scratch(2 * count * sizeof(*held)); /* so that no port is chosen twice */
	const char *cluster = "";

	if (child_wait(child_shell("command -v etcd")))
		skip_because("there is no etcd here; install etcd-server");
	for (size_t i = 0; i < count; i++) {
		struct etcd *etcd = &members[i];

		etcd->name = format("etcd%zu", i);
		etcd->data = outside(etcd->name);
		etcd->flags = flags;
		etcd->has_tls = strstr(flags, "--cert-file");
		held[2 * i] = loopback_listen(&etcd->address);
		held[2 * i + 1] = loopback_listen(&etcd->peer_address);
		cluster = format("%s%s%s=http://%s", cluster, i ? "," : "", etcd->name,
				 etcd->peer_address);
	}
	for (size_t i = 0; i < 2 * count; i++)
		close(held[i]);
	for (size_t i = 0; i < count; i++) {
		members[i].cluster = cluster;
		launch(&members[i]);
	}
	for (size_t i = 0; i < count; i++)
		assert_eventually(is_ready(&members[i]));
	return members;
}

void etcd_kill(struct etcd *etcd)
{
	child_kill(etcd->server);
}

void etcd_restart(struct etcd *etcd)
{
	launch(etcd);

	/* It is left to the runner, so that nodes that are older can still say farewell to it. */
	defer_cancel(etcd->server);
	assert_eventually(is_ready(etcd));
}

const char *etcd_try_call(const struct etcd *etcd, const char *path, const char *body)
{
	int fd = loopback_connect(etcd->address);

	fd_write_text(fd, format("POST /v3/%s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s", path,
				 strlen(body), body));

	char *answer = scratch(ANSWER_MAX + 1);

	must(recv(fd, answer, ANSWER_MAX, MSG_WAITALL));
	close(fd);
	return answer;
}

const char *etcd_call(const struct etcd *etcd, const char *path, const char *request, ...)
{
	va_list arguments;

	va_start(arguments, request);
	const char *answer = etcd_try_call(etcd, path, vformat(request, arguments));

	va_end(arguments);
	assert_contains(answer, " 200 OK");
	return answer;
}

const char *etcd_field(const char *answer, const char *name)
{
	const char *label = format("\"%s\":\"", name), *found = strstr(answer, label);

	if (!found)
		return "";
	found += strlen(label);
	return format("%.*s", (int)strcspn(found, "\""), found);
}

const char *etcd_base64(const char *text)
{
	return shell("printf %%s '%s' | base64 -w0", text);
}

/* The subject has no common name, which etcd's gateway refuses once there are users. */
void make_certificate(const char *name, const char *ca)
{
	const char *issuer =
		ca ? format("-CA %s.pem -CAkey %s.key -addext basicConstraints=CA:FALSE "
			    "-addext subjectAltName=IP:127.0.0.1",
			    ca, ca)
		   : "";

	shell("cd '%s' && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "
	      "-days 2 -subj /O=%s -keyout %s.key -out %s.pem %s",
	      case_folder(), name, name, name, issuer);
}

const char *etcd_flags(const struct etcd *etcd, const char *more)
{
	return format("--discovery etcd://%s --peer-timeout 2 %s", etcd->address, more);
}

bool nodes_agree(const struct node *one, const struct node *other)
{
	return same_text(sys_peer_state(one, other), "up") &&
	       same_text(sys_peer_state(other, one), "up") &&
	       same_text(sys_status(one, "view"), sys_status(other, "view"));
}

void publish_spread(const struct node *node, const char *text)
{
	for (int i = 0; i < SPREAD_KEYS; i++)
		publish_text(at(node, "1/k%d", i), text);
}

void assert_spread(const struct node *node, const char *text)
{
	for (int i = 0; i < SPREAD_KEYS; i++)
		assert_file_text(at(node, "1/k%d", i), text);
}

void exchange_spread(const struct node *from, const struct node *to, const char *text)
{
	assert_eventually(nodes_agree(from, to));
	publish_spread(from, text);
	assert_spread(to, text);
}
