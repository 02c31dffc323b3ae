#include "tests/watch/rig.h"

#include <sys/ioctl.h>

#define SHOWN_MAX (4 * MIB)

const char *output_of(struct child *command, int status)
{
	assert_exit(command, status);
	return child_output(command);
}

static void release_json(void *value)
{
	json_decref(value);
}

json_t *parse_json(const char *text)
{
	json_error_t error;
	json_t *value = json_loads(text, 0, &error);

	if (!value)
		fail_because("%s, in line %d of %.2000s", error.text, error.line, text);
	defer(release_json, value);
	return value;
}

const char *text_in(const json_t *object, const char *name)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text ? text : "";
}

double number_in(const json_t *object, const char *name)
{
	if (!json_is_number(json_object_get(object, name)))
		fail_because("there is no number '%s'", name);
	return json_number_value(json_object_get(object, name));
}

json_t *find_in(const json_t *array, const char *name, const char *text)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (same_text(text_in(json_array_get(array, i), name), text))
			return json_array_get(array, i);
	return NULL;
}

struct terminal *terminal_start(unsigned short rows, unsigned short columns, const char *line)
{
	struct terminal *terminal = scratch(sizeof(*terminal));

	terminal->fd = must(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
	terminal->shown = scratch(SHOWN_MAX);
	must(unlockpt(terminal->fd));
	must(ioctl(terminal->fd, TIOCSWINSZ, &(struct winsize){ rows, columns }));
	terminal->command =
		child_shell("unset NO_COLOR; export TERM=xterm; exec <>%s >&0; exec env %s",
			    ptsname(terminal->fd), line);
	return terminal;
}

const char *terminal_text(struct terminal *terminal)
{
	for (ssize_t size; (size = read(terminal->fd, terminal->shown + terminal->size,
					SHOWN_MAX - 1 - terminal->size)) > 0;)
		terminal->size += (size_t)size;
	return terminal->shown;
}
