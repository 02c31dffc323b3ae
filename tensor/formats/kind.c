#include "tensor/formats/kind.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "tensor/formats/literal.h"
#include "tensor/formats/npy.h"
#include "tensor/formats/shards.h"

#define PICKLE "a pickle, which could run code; convert it with safetensors.torch.save_file()"

static const struct {
	const char *magic, *description;
} strangers[] = {
	{ "\x80\x02", PICKLE },
	{ "\x80\x03", PICKLE },
	{ "\x80\x04", PICKLE },
	{ "\x80\x05", PICKLE },
	{ "PK\x03\x04",
	  "a zip archive. Unzip an .npz and load its .npy files. What torch.save() writes holds " PICKLE },
	{ "version https://git-lfs", "a Git LFS pointer, not the file itself; run git lfs pull" },
	{ "\x1f\x8b", "compressed with gzip; unpack it first" },
	{ "\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first" },
	{ "GGUF", "a GGUF file; convert it to safetensors" },
	{ "\x89HDF", "an HDF5 file; convert it to safetensors" },
	{ "\xff\xfe", "UTF-16 text; an index of shards must be UTF-8" },
	{ "\xfe\xff", "UTF-16 text; an index of shards must be UTF-8" },
};

static bool starts_with(struct tfs_bytes bytes, const char *magic)
{
	return bytes.size >= strlen(magic) && !memcmp(bytes.data, magic, strlen(magic));
}

/* Safetensors has no magic: only a length, whose high bytes are zero, and then a brace. */
static int safetensors_signs(struct tfs_bytes start)
{
	struct tfs_reader reader = tfs_reader_of(start);
	uint64_t length = tfs_get_u64(&reader);

	return reader.failed ? 0 : (length <= UINT32_MAX) + tfs_literal_accept(&reader, "{");
}

static bool is_json(struct tfs_bytes start)
{
	struct tfs_reader reader = tfs_reader_of(start);

	tfs_literal_accept(&reader, TFS_BYTE_ORDER_MARK);
	return tfs_literal_accept(&reader, "{") &&
	       (tfs_literal_accept(&reader, "\"") || tfs_literal_accept(&reader, "}"));
}

static bool starts_as_text(const uint8_t start[sizeof(uint64_t)])
{
	for (size_t i = 0; i < sizeof(uint64_t); i++)
		if (!isprint(start[i]) && !isspace(start[i]))
			return false;
	return true;
}

static int tell_by_elimination(struct tfs_bytes start, enum tfs_kind *kind, struct tfs_why *why)
{
	for (size_t i = 0; i < TFS_COUNT(strangers); i++)
		if (starts_with(start, strangers[i].magic))
			return tfs_fail(why, -EINVAL, "it is %s", strangers[i].description);
	if (start.size < sizeof(uint64_t))
		return tfs_fail(why, -EINVAL, "it is %s", start.size ? "truncated" : "empty");
	if (starts_as_text(start.data))
		return tfs_fail(why, -EINVAL, "it is text, and not the JSON of an index of shards");
	if (!safetensors_signs(start))
		return tfs_fail(why, -EINVAL,
				"it does not start as a safetensors or .npy file does");
	*kind = TFS_KIND_SAFETENSORS; /* a damaged one, whose parser will say how */
	return 0;
}

int tfs_kind_of(struct tfs_bytes start, enum tfs_kind *kind, struct tfs_why *why)
{
	if (starts_with(start, TFS_NPY_MAGIC))
		*kind = TFS_KIND_NPY;
	else if (safetensors_signs(start) == 2) /* first, since a length can look like any magic */
		*kind = TFS_KIND_SAFETENSORS;
	else if (is_json(start))
		*kind = TFS_KIND_INDEX;
	else
		return tell_by_elimination(start, kind, why);
	return 0;
}
