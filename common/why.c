#include "common/why.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The length of the printable UTF-8 character at `text`, or 0. C1 controls drive terminals too. */
static size_t printable_length(const unsigned char *text)
{
	unsigned char lead = text[0];

	if (lead < 0x80)
		return lead >= 0x20 && lead != 0x7f;
	if (lead < 0xc2 || lead > 0xf4 || (lead == 0xc2 && text[1] < 0xa0))
		return 0;

	size_t length = 2 + (lead >= 0xe0) + (lead >= 0xf0);

	for (size_t i = 1; i < length; i++)
		if ((text[i] & 0xc0) != 0x80)
			return 0;
	return length;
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
