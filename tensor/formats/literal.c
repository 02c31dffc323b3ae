#include "tensor/formats/literal.h"

#include <ctype.h>
#include <string.h>

static void advance(struct tfs_reader *reader, size_t size)
{
	reader->next += size;
	reader->left -= size;
}

static void skip_space(struct tfs_reader *reader)
{
	while (reader->left && isspace(*reader->next))
		advance(reader, 1);
}

bool tfs_literal_accept(struct tfs_reader *reader, const char *token)
{
	size_t length = strlen(token);

	skip_space(reader);
	if (reader->failed || reader->left < length || memcmp(reader->next, token, length))
		return false;
	advance(reader, length);
	return true;
}

void tfs_literal_expect(struct tfs_reader *reader, const char *token)
{
	tfs_reader_require(reader, tfs_literal_accept(reader, token));
}

void tfs_literal_expect_end(struct tfs_reader *reader)
{
	skip_space(reader);
	tfs_reader_require(reader, !reader->left);
}

bool tfs_literal_has_item(struct tfs_reader *reader, size_t index, const char *closer)
{
	if (index && !tfs_literal_accept(reader, ",")) {
		tfs_literal_expect(reader, closer);
		return false;
	}
	return !tfs_literal_accept(reader, closer) && !reader->failed;
}

struct tfs_word tfs_literal_string(struct tfs_reader *reader)
{
	struct tfs_word word = { "" };
	size_t length = 0;

	tfs_literal_accept(reader, "u"); /* as Python 2 wrote it */
	skip_space(reader);

	uint8_t quote = tfs_get_u8(reader);

	tfs_reader_require(reader, quote == '\'' || quote == '"');
	for (uint8_t next; (next = tfs_get_u8(reader)) != quote && !reader->failed;) {
		tfs_reader_require(reader, next && next != '\\');
		if (length + 1 < sizeof(word.text))
			word.text[length++] = (char)next;
	}
	return word;
}

uint64_t tfs_literal_number(struct tfs_reader *reader)
{
	uint64_t value = 0;

	skip_space(reader);
	tfs_reader_require(reader, reader->left && isdigit(*reader->next));
	while (reader->left && isdigit(*reader->next)) {
		unsigned digit = tfs_get_u8(reader) - '0';

		value = value > (UINT64_MAX - digit) / 10 ? UINT64_MAX : value * 10 + digit;
	}
	tfs_literal_accept(reader, "L"); /* as Python 2 wrote it */
	return value;
}

bool tfs_literal_bool(struct tfs_reader *reader)
{
	if (tfs_literal_accept(reader, "True"))
		return true;
	tfs_literal_expect(reader, "False");
	return false;
}
