#include "tools/cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "common/alloc.h"
#include "common/buf.h"

bool tfs_is_terminal(FILE *stream)
{
	const char *term = getenv("TERM");

	return isatty(fileno(stream)) && !(term && !strcmp(term, "dumb"));
}

static bool shows_styles(void)
{
	const char *refusal = getenv("NO_COLOR");

	return !(refusal && *refusal) && tfs_is_terminal(stdout);
}

char *tfs_plain_text(const char *text)
{
	size_t capacity = 4 * strlen(text) + 1;
	char *plain = tfs_alloc(capacity);

	tfs_escape(text, "", plain, capacity);
	return plain;
}

char *tfs_plain_vformat(const char *format, va_list arguments)
{
	char *raw;

	if (vasprintf(&raw, format, arguments) < 0)
		tfs_out_of_memory();

	char *plain = tfs_plain_text(raw);

	free(raw);
	return plain;
}

TFS_PRINTF(3, 0)
static void print_styled(FILE *out, enum tfs_style style, const char *format, va_list arguments)
{
	static const char *const codes[] = {
		[TFS_BOLD] = "1",     [TFS_DIM] = "2",	[TFS_GOOD] = "32",
		[TFS_WARNING] = "33", [TFS_BAD] = "31",
	};
	char *text = tfs_plain_vformat(format, arguments);

	if (style != TFS_PLAIN && shows_styles())
		fprintf(out, "\033[%sm%s\033[0m", codes[style], text);
	else
		fputs(text, out);
	free(text);
}

void tfs_print(FILE *out, enum tfs_style style, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_styled(out, style, format, arguments);
	va_end(arguments);
}

void tfs_print_line(FILE *out, enum tfs_style style, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_styled(out, style, format, arguments);
	va_end(arguments);
	fputc('\n', out);
}

size_t tfs_character_width(uint32_t code)
{
	static locale_t utf8; /* names are UTF-8, whatever the user's locale is */

	if (code < 0x80)
		return 1;
	if (!utf8 && !(utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0)))
		return 1;

	locale_t former = uselocale(utf8);
	int width = wcwidth((wchar_t)code);

	uselocale(former);
	return width < 0 ? 1 : (size_t)width;
}

size_t tfs_text_width(const char *text)
{
	size_t width = 0;

	for (uint32_t code; *text; width += tfs_character_width(code)) {
		size_t length = tfs_utf8_decode(text, &code);

		text += tfs_max(length, 1);
	}
	return width;
}

struct tfs_word tfs_age_text(uint64_t ms)
{
	uint64_t seconds = ms / 1000, minutes = seconds / 60, hours = minutes / 60;
	struct tfs_word word;
	size_t size = sizeof(word.text);

	if (seconds < 10)
		snprintf(word.text, size, "%" PRIu64 ".%" PRIu64 "s", seconds, ms / 100 % 10);
	else if (!minutes)
		snprintf(word.text, size, "%" PRIu64 "s", seconds);
	else if (!hours)
		snprintf(word.text, size, "%" PRIu64 "m%02" PRIu64 "s", minutes, seconds % 60);
	else if (hours < 24)
		snprintf(word.text, size, "%" PRIu64 "h%02" PRIu64 "m", hours, minutes % 60);
	else
		snprintf(word.text, size, "%" PRIu64 "d%02" PRIu64 "h", hours / 24, hours % 24);
	return word;
}

json_t *tfs_json_text(const char *text)
{
	struct tfs_buf valid = { 0 };

	if (!text)
		return json_null();
	while (*text) {
		uint32_t code;
		size_t length = tfs_utf8_decode(text, &code);

		if (length)
			tfs_buf_append(&valid, text, length);
		else
			tfs_buf_printf(&valid, "\\x%02x", (unsigned char)*text);
		text += tfs_max(length, 1);
	}

	json_t *string = json_stringn(valid.size ? (const char *)valid.data : "", valid.size);

	tfs_buf_finish(&valid);
	if (!string)
		tfs_out_of_memory();
	return string;
}

void tfs_print_json(const json_t *value)
{
	json_dumpf(value, stdout,
		   JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
	putchar('\n');
}

int tfs_output_finish(int status)
{
	int err = fflush(stdout) ? errno : 0;

	if (!ferror(stdout))
		return status;
	fprintf(stderr, "tensorfs: cannot write the output: %s\n", strerror(err ? err : EIO));
	return status ? status : EXIT_FAILURE;
}
