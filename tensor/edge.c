#include "tensor/edge.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

#define WORD_MAX 63
#define EDGE_FORM "an edge key is src_device;incarnation;dst_device;name;frame:iter"

enum field {
	SOURCE,
	INCARNATION,
	TARGET,
	NAME,
	FRAME,
	FIELDS
};

struct device {
	char job[WORD_MAX + 1], type[WORD_MAX + 1];
	uint32_t replica, task, index;
};

/* Each take_* consumes what it recognises from *text. `*` leaves the default in place. */
static bool take_literal(const char **text, const char *literal)
{
	size_t length = strlen(literal);

	if (strncmp(*text, literal, length) != 0)
		return false;
	*text += length;
	return true;
}

static bool take_word(const char **text, char word[WORD_MAX + 1])
{
	size_t length = 0;

	if (take_literal(text, "*"))
		return true;
	while (isalnum((unsigned char)(*text)[length]) || (*text)[length] == '_')
		length++;
	if (!isalpha((unsigned char)**text) || length > WORD_MAX)
		return false;
	tfs_copy_text(word, length + 1, *text);
	*text += length;
	return true;
}

static bool take_number(const char **text, uint32_t *number)
{
	char *end;

	if (take_literal(text, "*"))
		return true;
	if (!isdigit((unsigned char)**text))
		return false;

	uint64_t value = strtoull(*text, &end, 10);

	*number = (uint32_t)value;
	*text = end;
	return value <= INT32_MAX;
}

static bool take_part(const char **text, struct device *device)
{
	if (take_literal(text, "job:"))
		return take_word(text, device->job);
	if (take_literal(text, "replica:"))
		return take_number(text, &device->replica);
	if (take_literal(text, "task:"))
		return take_number(text, &device->task);
	if (take_literal(text, "device:"))
		return take_word(text, device->type) &&
		       (!take_literal(text, ":") || take_number(text, &device->index));
	if (strncasecmp(*text, "cpu:", 4) != 0 && strncasecmp(*text, "gpu:", 4) != 0)
		return false;
	return take_word(text, device->type) && take_literal(text, ":") &&
	       take_number(text, &device->index);
}

/* The first slash is optional, because a path swallows it. */
static bool parse_device(const char *text, struct device *device)
{
	*device = (struct device){ .job = "localhost", .type = "CPU" };
	take_literal(&text, "/");
	while (*text)
		if (!take_part(&text, device) || (*text && !take_literal(&text, "/")))
			return false;
	if (!strcmp(device->type, "cpu") || !strcmp(device->type, "gpu"))
		tfs_copy_text(device->type, sizeof(device->type),
			      device->type[0] == 'c' ? "CPU" : "GPU");
	return true;
}

static bool parse_incarnation(const char *text, struct tfs_edge *edge)
{
	edge->incarnation = 0;
	edge->any_incarnation = !strcmp(text, "*");
	if (edge->any_incarnation)
		return true;
	if (!*text || text[strspn(text, "0123456789abcdefABCDEF")])
		return false;
	errno = 0;
	edge->incarnation = strtoull(text, NULL, 16);
	return !errno;
}

/* Cuts `text` at its semicolons. Returns the number of fields, which may be one too many. */
static size_t split(char *text, char *fields[FIELDS + 1])
{
	size_t count = 0;

	while (text && count < FIELDS)
		fields[count++] = strsep(&text, ";");
	if (text && *text)
		fields[count++] = text;
	return count;
}

static int compose(struct tfs_edge *edge, const struct device *source, const struct device *target,
		   char *const fields[], struct tfs_why *why)
{
	static const char device[] = "/job:%s/replica:%u/task:%u/device:%s:%u";
	char from[256], to[256];

	snprintf(from, sizeof(from), device, source->job, source->replica, source->task,
		 source->type, source->index);
	snprintf(to, sizeof(to), device, target->job, target->replica, target->task, target->type,
		 target->index);

	int length = snprintf(edge->canonical, sizeof(edge->canonical), "%s;*;%s;%s;%s", from, to,
			      fields[NAME], fields[FRAME]);

	/* Leave room for tfs_edge_spell(). */
	if (length + 15 > TFS_KEY_MAX)
		return tfs_fail(why, -ENAMETOOLONG, "the edge key is too long; shorten its name");
	snprintf(edge->source_task, sizeof(edge->source_task), "%s:%u", source->job, source->task);
	snprintf(edge->target_task, sizeof(edge->target_task), "%s:%u", target->job, target->task);
	edge->target_space =
		strcmp(target->type, "GPU") ? TENSORFS_HOST : TENSORFS_GPU(target->index);
	return 0;
}

int tfs_edge_parse(const char *key, struct tfs_edge *edge, struct tfs_why *why)
{
	char text[TFS_KEY_MAX + 1], *fields[FIELDS + 1];
	struct device source, target;

	if (!strchr(key, ';'))
		return tfs_fail(why, -EINVAL, "'%s' has one field; " EDGE_FORM, key);
	tfs_copy_text(text, sizeof(text), key);
	if (split(text, fields) != FIELDS || !*fields[NAME] || !*fields[FRAME])
		return tfs_fail(why, -EINVAL, "'%s' does not have five fields; " EDGE_FORM, key);
	if (!parse_device(fields[SOURCE], &source) || !parse_device(fields[TARGET], &target))
		return tfs_fail(
			why, -EINVAL,
			"a device of '%s' is malformed; write it as /job:worker/task:0/device:GPU:0",
			key);
	if (!parse_incarnation(fields[INCARNATION], edge))
		return tfs_fail(
			why, -EINVAL,
			"the incarnation of '%s' is malformed; give up to 16 hex digits, or *",
			key);
	return compose(edge, &source, &target, fields, why);
}

bool tfs_key_is_edge(const char *key)
{
	struct tfs_edge edge;

	return !tfs_edge_parse(key, &edge, NULL);
}

bool tfs_edge_is_prefix(const char *text)
{
	char copy[TFS_KEY_MAX + 1], *fields[FIELDS + 1];
	struct device device;
	struct tfs_edge edge;

	tfs_copy_text(copy, sizeof(copy), text);

	size_t count = split(copy, fields);

	/* A slash can stand in a device or in the name, but not in the incarnation. */
	if (!*text || count == INCARNATION + 1 || count > NAME + 1)
		return false;
	return parse_device(fields[SOURCE], &device) &&
	       (count == SOURCE + 1 || (parse_incarnation(fields[INCARNATION], &edge) &&
					parse_device(fields[TARGET], &device)));
}

void tfs_edge_spell(const char *canonical, uint64_t incarnation, char *out)
{
	int source_length = (int)strcspn(canonical, ";");

	snprintf(out, TFS_KEY_MAX + 1, "%.*s;%016" PRIx64 "%s", source_length, canonical,
		 incarnation, canonical + source_length + 2);
}

int tfs_task_parse(const char *text, char task[TFS_TASK_MAX + 1])
{
	char job[WORD_MAX + 1];
	uint32_t index = 0;

	if (strchr(text, '*') || !take_word(&text, job) || !take_literal(&text, ":") ||
	    !take_number(&text, &index) || *text)
		return -EINVAL;
	snprintf(task, TFS_TASK_MAX + 1, "%s:%u", job, index);
	return 0;
}
