#include "cluster/cluster_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "transport/net/endpoint.h"

#define VARIABLE "TF_CONFIG"

/* TensorFlow keeps this job out of the cluster's list. */
#define EVALUATOR "evaluator:"

static int parse(struct tfs_bytes json, const char *source, struct tfs_cluster_spec *spec,
		 struct tfs_why *why)
{
	int err = tfs_cluster_spec_parse(json, spec, why);

	return err ? tfs_fail(why, err, "%s: %s", source, why->text) : 0;
}

static int parse_file(const char *path, struct tfs_cluster_spec *spec, struct tfs_why *why)
{
	FILE *file = fopen(path, "re");
	struct tfs_buf json = { 0 };

	if (!file)
		return tfs_fail_errno(why, "cannot open the cluster file %s", path);
	json.size = fread(tfs_buf_reserve(&json, TFS_CLUSTER_SPEC_MAX + 1), 1,
			  TFS_CLUSTER_SPEC_MAX + 1, file);

	int err = ferror(file) ? tfs_fail_errno(why, "cannot read the cluster file %s", path)
			       : parse(tfs_buf_bytes(&json), path, spec, why);

	fclose(file);
	tfs_buf_finish(&json);
	if (!err && !spec->count)
		err = tfs_fail(
			why, -EINVAL,
			"%s lists no task; write it like {\"worker\": [\"a:7000\", \"b:7000\"]}",
			path);
	return err;
}

static int parse_variable(const char *text, struct tfs_cluster_spec *spec, struct tfs_why *why)
{
	return text && *text ? parse((struct tfs_bytes){ text, strlen(text) }, VARIABLE, spec, why)
			     : 0;
}

/* The file is the same on every host, so the variable's task goes before the file's. */
static int choose_task(struct tfs_cluster_config *config, const char *tf_config,
		       struct tfs_why *why)
{
	const struct tfs_cluster_spec *spec = &config->spec;
	struct tfs_cluster_spec variable = { 0 };

	if (*config->task)
		return 0;

	int err = parse_variable(tf_config, &variable, why);

	tfs_copy_text(config->task, sizeof(config->task),
		      *variable.own_task ? variable.own_task : spec->own_task);
	tfs_cluster_spec_finish(&variable);
	if (!*config->task && spec->count == 1)
		tfs_copy_text(config->task, sizeof(config->task), spec->tasks[0].task);
	if (!err && !*config->task)
		err = tfs_fail(why, -EINVAL,
			       "the cluster has %zu tasks; say which this node is, like --task %s",
			       spec->count, spec->tasks[0].task);
	return err;
}

/*
 * A host's own name often resolves to loopback there, and to something else for everyone else. So a
 * name stands for every interface, and is advertised only if it means more than loopback.
 */
static void take_address(struct tfs_cluster_config *config, const char *address)
{
	struct tfs_endpoint endpoint = { 0 };
	bool is_exact = !tfs_endpoint_parse(address, &endpoint) ||
			!strncmp(address, "localhost:", strlen("localhost:"));
	bool is_known = tfs_endpoint_resolve(address, &endpoint, 1, NULL) > 0;

	snprintf(config->any_interface, sizeof(config->any_interface), "%s%s",
		 endpoint.any.sa_family == AF_INET6 ? "[::]" : "", strrchr(address, ':'));
	if (!config->listen)
		config->listen = is_exact ? address : config->any_interface;
	if (!config->advertise && is_known && !tfs_endpoint_is_loopback(&endpoint))
		config->advertise = address;
}

/* Tasks often share a host, so its name would not tell them apart. */
static void name_after_task(struct tfs_cluster_config *config)
{
	char name[TFS_TASK_MAX + 1];

	tfs_copy_text(name, sizeof(name), config->task);
	*strchrnul(name, ':') = '-';
	if (!*config->name && tfs_node_name_is_valid(name))
		tfs_copy_text(config->name, sizeof(config->name), name);
}

static int take_place(struct tfs_cluster_config *config, const char *source, struct tfs_why *why)
{
	const struct tfs_cluster_spec *spec = &config->spec;
	const struct tfs_spec_task *own = tfs_cluster_spec_find(spec, config->task);

	if (!own && strncmp(config->task, EVALUATOR, strlen(EVALUATOR)) != 0)
		return tfs_fail(why, -EINVAL,
				"%s has no task %s, only %s to %s; correct it, or give --task",
				source, config->task, spec->tasks[0].task,
				spec->tasks[spec->count - 1].task);
	if (own)
		take_address(config, own->address);
	if (own != spec->tasks)
		config->join = spec->tasks[0].address;
	name_after_task(config);
	return 0;
}

int tfs_cluster_file_apply(struct tfs_cluster_config *config, const char *tf_config,
			   struct tfs_why *why)
{
	bool has_file = *config->cluster_file;

	if (!has_file && tfs_config_has_peers(config))
		return 0;

	int err = has_file ? parse_file(config->cluster_file, &config->spec, why)
			   : parse_variable(tf_config, &config->spec, why);

	if (err || !config->spec.count)
		return err;
	err = choose_task(config, tf_config, why);
	return err ? err : take_place(config, has_file ? config->cluster_file : VARIABLE, why);
}
