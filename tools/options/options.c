#include "tools/options/options.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <string.h>

#include "common/text.h"

/* getopt_long() gives options[i] as FIRST_CODE + i, which no letter can be. */
#define FIRST_CODE 256

static bool parse_flag(const char *text, void *field)
{
	static const char *const words[] = { "no", "yes", "false", "true", "off", "on", "0", "1" };

	for (size_t i = 0; i < TFS_COUNT(words); i++) {
		if (!strcasecmp(text ? text : "yes", words[i])) {
			*(bool *)field = i % 2;
			return true;
		}
	}
	return false;
}

static bool parse_text(const char *text, void *field)
{
	*(const char **)field = text;
	return true;
}

const struct tfs_value_type tfs_value_flag = { "yes or no", .parse = parse_flag };
const struct tfs_value_type tfs_value_text = { "text", .parse = parse_text };
const struct tfs_value_type tfs_value_seconds = { "seconds, like 30 or 0.5", tfs_parse_seconds, 0,
						  UINT64_MAX };
const struct tfs_value_type tfs_value_number = { "a whole number", tfs_parse_u64, 0, UINT64_MAX };
const struct tfs_value_type tfs_value_positive = { "a number, at least 1", tfs_parse_u64, 1,
						   UINT64_MAX };

bool tfs_option_set(const struct tfs_option *option, const char *text, void *fields)
{
	const struct tfs_value_type *type = option->type;
	void *field = (char *)fields + option->offset;
	uint64_t number;

	if (type->parse)
		return type->parse(text, field);
	if (type->parse_number(text, &number) || number < type->min || number > type->max)
		return false;
	if (option->size == sizeof(uint64_t))
		*(uint64_t *)field = number;
	else
		*(uint32_t *)field = (uint32_t)number;
	return true;
}

const struct tfs_option *tfs_option_find(const struct tfs_option *options, size_t count,
					 const char *name)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(options[i].name, name))
			return &options[i];
	return NULL;
}

bool tfs_command_line_has(const struct tfs_command_line *line, const char *name)
{
	const struct tfs_option *option = tfs_option_find(line->options, line->option_count, name);

	return option && line->is_given[option - line->options];
}

static void describe_to_getopt(const struct tfs_command_line *line, struct option *names,
			       char *letters)
{
	*names++ = (struct option){ "help", no_argument, NULL, 'h' };
	letters = stpcpy(letters, ":h");
	for (size_t i = 0; i < line->option_count; i++) {
		const struct tfs_option *option = &line->options[i];
		int has_value = option->type == &tfs_value_flag ? no_argument : required_argument;
		int code = FIRST_CODE + (int)i;

		*names++ = (struct option){ option->name, has_value, NULL, code };
		if (option->abbreviation)
			*names++ = (struct option){ option->abbreviation, has_value, NULL, code };
		if (option->letter)
			*letters++ = option->letter;
		if (option->letter && has_value)
			*letters++ = ':';
	}
}

/* `word` is the last that getopt_long() has finished with. */
static int take_option(struct tfs_command_line *line, int code, const char *word,
		       struct tfs_why *why)
{
	for (size_t i = 0; i < line->option_count; i++) {
		const struct tfs_option *option = &line->options[i];

		if (code != FIRST_CODE + (int)i && code != option->letter)
			continue;
		line->is_given[i] = true;
		return tfs_option_set(option, optarg, line->fields)
			       ? 0
			       : tfs_fail(why, -EINVAL, "--%s takes %s, not '%s'", option->name,
					  option->type->expected, optarg);
	}
	if (code == ':')
		return tfs_fail(why, -EINVAL, "%s needs a value", word);
	/* In the middle of "-xyz", `word` is still the one before. */
	if (optopt && strncmp(word, "--", 2) != 0)
		return tfs_fail(why, -EINVAL, "there is no option -%c", optopt);
	return tfs_fail(why, -EINVAL, "there is no option %s", word);
}

int tfs_command_line_parse(struct tfs_command_line *line, int argc, char **argv,
			   struct tfs_why *why)
{
	struct option names[2 * TFS_OPTIONS_MAX + 2] = { 0 };
	char letters[2 * TFS_OPTIONS_MAX + 3] = "";
	int code, err = 0;

	assert(line->option_count <= TFS_OPTIONS_MAX);
	describe_to_getopt(line, names, letters);
	while (!err && (code = getopt_long(argc, argv, letters, names, NULL)) != -1) {
		line->wants_help = code == 'h';
		if (line->wants_help)
			return 0;
		err = take_option(line, code, argv[optind - 1], why);
	}
	line->words = argv + optind;
	line->word_count = (size_t)(argc - optind);
	return err;
}
