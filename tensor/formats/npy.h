/*
 * The header of NumPy's .npy format. Nothing here does I/O.
 *
 * A dtype that NumPy lacks is a record of one raw field that bears its name, such as
 * [('bfloat16', '|V2')]. NumPy reads that, `array.view(ml_dtypes.bfloat16)` gives it its meaning,
 * and the parser here gives the dtype back.
 */
#ifndef TFS_TENSOR_FORMATS_NPY_H
#define TFS_TENSOR_FORMATS_NPY_H

#include "common/buf.h"
#include "common/why.h"

#define TFS_NPY_MAGIC "\x93NUMPY"

/* NumPy's own limit, and what comes before it: no more of a file is needed to parse it. */
#define TFS_NPY_DICT_MAX 10000
#define TFS_NPY_HEADER_MAX (12 + TFS_NPY_DICT_MAX)

struct tfs_npy {
	struct tensorfs_desc desc;
	uint64_t offset;   /* of the data in the file */
	bool is_fortran;   /* the first index varies fastest */
	bool is_swapped;   /* the byte order is not the host's */
	bool lacks_a_type; /* raw elements, such as '|V2': the dtype gives only their width */
};

/*
 * Appends the header for a valid `desc`, a multiple of 64 bytes long. The tensor's bytes follow it
 * as they are. Every dtype and shape can be written.
 */
void tfs_npy_write(const struct tensorfs_desc *desc, struct tfs_buf *header);

/*
 * `start` is the first TFS_NPY_HEADER_MAX bytes of a file, or all of a shorter one. After 0, the
 * data lies within `file_size`.
 */
int tfs_npy_parse(struct tfs_bytes start, uint64_t file_size, struct tfs_npy *npy,
		  struct tfs_why *why);

#endif
