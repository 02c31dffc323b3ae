/*
 * The header of the safetensors format. Nothing here does I/O.
 *
 * The format has no complex32, complex128, float8_e3m4, float8_e4m3 or float8_e4m3b11fnuz. It
 * counts 4-bit floats singly, so the last dimension of a float4_e2m1fn_x2 is doubled in a file.
 */
#ifndef TFS_TENSOR_FORMATS_SAFETENSORS_H
#define TFS_TENSOR_FORMATS_SAFETENSORS_H

#include "common/buf.h"
#include "common/why.h"

/* The format's own limit on its JSON. */
#define TFS_SAFETENSORS_JSON_MAX 100000000

struct tfs_safetensor {
	const char *name;
	struct tensorfs_desc desc;
	uint64_t offset; /* of its bytes, from the start of the file */
	void *user;	 /* the caller's, to find its bytes again once the tensors are sorted */
};

/* A parsed header. Zeroed, it is empty. */
struct tfs_safetensors {
	struct tfs_safetensor *tensors; /* in the order of their bytes */
	size_t count;
	struct json_t *json; /* owns the names */
};

/* Whether a file can hold this tensor: -EINVAL for such a dtype, or a name that is not UTF-8. */
int tfs_safetensors_check(const char *name, const struct tensorfs_desc *desc, struct tfs_why *why);

/*
 * Lays out a file of tensors that have valid descs and distinct names. It sorts them into the
 * order in which their bytes follow the header, without gaps, and sets each `offset`. That is the
 * widest dtype first, so that every element is aligned, and then by name. On failure, `header`
 * is left as it was.
 */
int tfs_safetensors_write(struct tfs_safetensor *tensors, size_t count, struct tfs_buf *header,
			  struct tfs_why *why);

/* From the first 8 bytes of a file, finds how many must be read to parse it. */
int tfs_safetensors_measure(struct tfs_bytes start, uint64_t file_size, size_t *header_size,
			    struct tfs_why *why);

/* `start` has at least the header. After 0, the tensors exactly fill the rest of `file_size`. */
int tfs_safetensors_parse(struct tfs_bytes start, uint64_t file_size, struct tfs_safetensors *file,
			  struct tfs_why *why);
void tfs_safetensors_finish(struct tfs_safetensors *file);

#endif
