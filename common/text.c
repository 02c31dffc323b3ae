#include "common/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stdbool.h>
#include <tensorfs/types.h>

#define DIGITS "0123456789"

struct tfs_word tfs_size_text(uint64_t bytes)
{
	static const char *const units[] = { "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double value = (double)bytes / 1024;
	struct tfs_word word;
	size_t unit = 0;

	for (; value >= 1024; unit++)
		value /= 1024;
	if (bytes < 1024)
		snprintf(word.text, sizeof(word.text), "%" PRIu64 " bytes", bytes);
	else
		snprintf(word.text, sizeof(word.text), "%.4g %s", value, units[unit]);
	return word;
}

struct tfs_word tfs_seconds_text(uint64_t ms)
{
	struct tfs_word word;

	snprintf(word.text, sizeof(word.text), "%.15g", (double)ms / 1000);
	return word;
}

struct tfs_word tfs_time_text(uint64_t epoch_ns)
{
	time_t seconds = (time_t)(epoch_ns / 1000000000);
	struct tfs_word word;
	struct tm parts;
	size_t length = strftime(word.text, sizeof(word.text), "%FT%T", gmtime_r(&seconds, &parts));

	snprintf(word.text + length, sizeof(word.text) - length, ".%03uZ",
		 (unsigned)(epoch_ns / 1000000 % 1000));
	return word;
}

struct tfs_word tfs_space_text(uint32_t space)
{
	struct tfs_word word;

	if (space >= TENSORFS_GPU(0))
		snprintf(word.text, sizeof(word.text), "cuda:%u", space - TENSORFS_GPU(0));
	else
		tfs_copy_text(word.text, sizeof(word.text), space ? "cpu" : "auto");
	return word;
}

struct tfs_word tfs_uuid_text(const uint8_t uuid[16])
{
	struct tfs_word word = { "GPU" };
	size_t length = strlen(word.text);

	for (size_t i = 0; i < 16; i++) {
		bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);

		length += (size_t)snprintf(word.text + length, sizeof(word.text) - length, "%s%02x",
					   starts_group ? "-" : "", uuid[i]);
	}
	return word;
}

int tfs_parse_u64(const char *text, uint64_t *value)
{
	if (!*text || text[strspn(text, DIGITS)])
		return -EINVAL;
	errno = 0;
	*value = strtoull(text, NULL, 10);
	return errno ? -EINVAL : 0;
}

/* Unlike strtod() alone, takes no sign, exponent, hex or "nan". Returns the rest, or NULL. */
static const char *parse_decimal(const char *text, double *value)
{
	size_t length = strspn(text, DIGITS ".");
	char *end;

	*value = strtod(text, &end);
	return length && end == text + length ? end : NULL;
}

int tfs_parse_size(const char *text, uint64_t *bytes)
{
	static const char units[] = "kKmMgGtT";
	double value;
	const char *rest = parse_decimal(text, &value);

	if (!rest)
		return -EINVAL;
	rest += *rest == ' ';

	const char *unit = *rest ? strchr(units, *rest) : NULL;

	if (unit) {
		value *= (double)(TFS_KIB << 10 * ((unit - units) / 2));
		rest += rest[1] == 'i' ? 2 : 1;
	}
	if ((*rest && strcasecmp(rest, "B") != 0) || value >= 0x1p62)
		return -EINVAL;
	*bytes = (uint64_t)value;
	return 0;
}

int tfs_parse_seconds(const char *text, uint64_t *ms)
{
	double seconds;
	const char *rest = parse_decimal(text, &seconds);

	if (!rest || (*rest && strcmp(rest, "s") != 0) || seconds > TFS_TIMEOUT_MAX_MS / 1000.0)
		return -EINVAL;
	*ms = tfs_max((uint64_t)(seconds * 1000 + 0.5), seconds > 0);
	return 0;
}

int tfs_parse_space(const char *text, uint32_t *space)
{
	uint64_t index = 0;

	if (!strcmp(text, "auto") || !strcmp(text, "cpu") || !strcmp(text, "host")) {
		*space = *text == 'a' ? TENSORFS_AUTO : TENSORFS_HOST;
		return 0;
	}
	if (strcmp(text, "cuda") != 0 &&
	    (strncmp(text, "cuda:", 5) != 0 || tfs_parse_u64(text + 5, &index) ||
	     index >= TENSORFS_GPUS_MAX))
		return -EINVAL;
	*space = TENSORFS_GPU(index);
	return 0;
}

int tfs_parse_counter(const void *text, size_t size, int64_t *value)
{
	char digits[24] = "";
	uint64_t magnitude;

	if (!size || size >= sizeof(digits) || memchr(text, '\0', size))
		return -EINVAL;
	memcpy(digits, text, size - (((const char *)text)[size - 1] == '\n'));

	bool is_negative = *digits == '-';

	if (tfs_parse_u64(digits + is_negative, &magnitude) ||
	    magnitude > (uint64_t)INT64_MAX + is_negative)
		return -EINVAL;
	*value = (int64_t)(is_negative ? 0 - magnitude : magnitude);
	return 0;
}

void tfs_copy_text(char *to, size_t capacity, const char *from)
{
	size_t length = strnlen(from, capacity - 1);

	memmove(to, from, length);
	to[length] = '\0';
}
