/* Any bytes as an .npy file, and then everything that is done with one that parses. */
#include "tensor/formats/npy.h"

#include "tensor/desc.h"
#include "tensor/formats/element.h"
#include "tensor/formats/kind.h"
#include "tensor/formats/reorder.h"
#include "tests/fuzz/fuzz.h"

static void check_rewriting(const struct tensorfs_desc *desc)
{
	struct tfs_buf header = { 0 };
	struct tfs_npy again;

	tfs_npy_write(desc, &header);
	require(!tfs_npy_parse(tfs_buf_bytes(&header), header.size + desc->size, &again, NULL));
	require(tfs_desc_same_type(desc, &again.desc) && again.offset == header.size);
	require(!again.is_fortran && !again.is_swapped && !again.lacks_a_type);
	tfs_buf_finish(&header);
}

static void read_data(const struct tfs_npy *npy, const char *file)
{
	const struct tensorfs_desc *desc = &npy->desc;
	size_t count = desc->size / tfs_dtype_size(desc->dtype);
	void *tensor = tfs_memdup(file + npy->offset, desc->size);
	long double *numbers = tfs_alloc(count * tfs_dtype_parts(desc->dtype) * sizeof(*numbers));

	if (npy->is_fortran)
		tfs_reorder_axes(desc, file + npy->offset, 0, desc->size, tensor);
	if (npy->is_swapped)
		tfs_reorder_bytes(desc->dtype, tensor, desc->size);
	tfs_elements_decode(desc->dtype, tensor, count, numbers);
	free(numbers);
	free(tensor);
}

void fuzz_one(struct tfs_bytes input)
{
	struct tfs_why why = { "" };
	struct tfs_npy npy;
	enum tfs_kind kind;
	int err = tfs_npy_parse(input, input.size, &npy, &why);

	if (err) {
		require((err == -EINVAL || err == -E2BIG) && *why.text);
		return;
	}
	require(!tfs_kind_of(input, &kind, NULL) && kind == TFS_KIND_NPY);
	require(!tfs_desc_check(&npy.desc, NULL));
	require(npy.offset <= input.size && npy.desc.size <= input.size - npy.offset);
	check_rewriting(&npy.desc);
	read_data(&npy, input.data);
}

static void save_with_data(struct tfs_buf *seed)
{
	tfs_buf_printf(seed, "%0256d", 0);
	seed_save(seed);
}

void fuzz_make_seeds(void)
{
	static const char *const dicts[] = {
		"{'descr': '>c8', 'fortran_order': True, 'shape': (2, 3, 4), }",
		"{u'shape': (3L,), \"descr\": '<V2', 'fortran_order': False}\n",
		"{'descr': '|O', 'fortran_order': True, 'shape': (0, 9223372036854775807)}",
	};
	struct tfs_buf seed = { 0 };

	for (uint32_t dtype = 0; tfs_dtype_name(dtype); dtype++) {
		struct tensorfs_desc desc = { .dtype = dtype,
					      .rank = dtype % 3,
					      .shape = { 2, 3 } };

		tfs_npy_write(&desc, &seed);
		save_with_data(&seed);
	}
	for (size_t i = 0; i < TFS_COUNT(dicts); i++) {
		tfs_buf_printf(&seed, "%s%c%c", TFS_NPY_MAGIC, 2 + (int)i % 2, 0);
		tfs_put_bytes(&seed, (struct tfs_bytes){ dicts[i], strlen(dicts[i]) });
		save_with_data(&seed);
	}
}
