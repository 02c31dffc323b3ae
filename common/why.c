#include "common/why.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Beside the C0 and C1 controls: what breaks a line, or turns the text after it around. */
static bool drives_terminals(uint32_t code)
{
	return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069);
}

size_t tfs_utf8_decode(const char *text, uint32_t *code)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	unsigned char lead = (unsigned char)text[0];
	size_t length = 1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);

	*code = lead;
	if (length == 1 || lead > 0xf4)
		return lead < 0x80;
	*code &= 0x7fu >> length;
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (text[i] & 0x3f);
	}

	bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;

	return *code < least[length] || *code > 0x10ffff || is_surrogate ? 0 : length;
}

/* The length of the printable UTF-8 character at `text`, or 0. */
static size_t printable_length(const unsigned char *text)
{
	uint32_t code;
	size_t length = tfs_utf8_decode((const char *)text, &code);

	return drives_terminals(code) ? 0 : length;
}

void tfs_escape(const char *text, const char *also, char *out, size_t capacity)
{
	const unsigned char *next = (const unsigned char *)text;
	size_t used = 0;

	while (*next) {
		size_t length = strchr(also, *next) ? 0 : printable_length(next);

		if (used + (length ? length : 4) >= capacity)
			break;
		if (length) {
			memcpy(out + used, next, length);
			used += length;
			next += length;
		} else {
			used += (size_t)snprintf(out + used, 5, "\\x%02x", *next++);
		}
	}
	out[used] = '\0';
}

void tfs_why_vset(struct tfs_why *why, const char *format, va_list arguments)
{
	char raw[sizeof(why->text)];

	if (!why)
		return;
	vsnprintf(raw, sizeof(raw), format, arguments);
	tfs_escape(raw, "", why->text, sizeof(why->text));
}

void tfs_why_set(struct tfs_why *why, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	tfs_why_vset(why, format, arguments);
	va_end(arguments);
}

int tfs_fail_errno(struct tfs_why *why, const char *format, ...)
{
	int err = errno;
	struct tfs_why what;
	va_list arguments;

	va_start(arguments, format);
	tfs_why_vset(&what, format, arguments);
	va_end(arguments);
	return tfs_fail(why, -err, "%s: %s", what.text, strerror(err));
}
