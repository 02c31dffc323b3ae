#include "tools/cli/files/summary.h"

#include <math.h>

#include "common/alloc.h"
#include "tensor/desc.h"
#include "tensor/formats/element.h"

#define BLOCK_ELEMENTS 1024
#define PATTERNS (UINT16_MAX + 1)

struct pass {
	struct tfs_summary *summary;
	const uint64_t *tally; /* of each bit pattern, if the dtype has few */

	/* Each of the values occurs `times` times. */
	void (*take)(struct pass *pass, const long double *values, size_t count, uint64_t times);
	long double sum;
};

static size_t values_per_element(uint32_t dtype)
{
	return tfs_dtype_is_complex(dtype) ? 1 : tfs_dtype_parts(dtype);
}

/* As in NumPy, a complex number with a NaN in it is a NaN, whatever its other part. */
static long double magnitude(long double real, long double imaginary)
{
	return sqrtl(real * real + imaginary * imaginary);
}

static void scan_bytes(struct pass *pass, const char *bytes, size_t size, uint64_t times)
{
	uint32_t dtype = pass->summary->desc.dtype;
	size_t width = tfs_dtype_size(dtype), elements = size / width;
	long double values[2 * BLOCK_ELEMENTS];

	for (size_t done = 0; done < elements; done += BLOCK_ELEMENTS) {
		size_t count = tfs_min(elements - done, BLOCK_ELEMENTS);

		tfs_elements_decode(dtype, bytes + done * width, count, values);
		if (tfs_dtype_is_complex(dtype))
			for (size_t i = 0; i < count; i++)
				values[i] = magnitude(values[2 * i], values[2 * i + 1]);
		pass->take(pass, values, count * values_per_element(dtype), times);
	}
}

/* Counting bit patterns is many times faster than decoding each element, and reads them once. */
static int count_patterns(const struct tensorfs_tensor *tensor, struct tfs_staging_buffer *staging,
			  uint64_t tally[PATTERNS], struct tfs_why *why)
{
	size_t width = tfs_dtype_size(tensor->desc.dtype);

	for (struct tfs_piece piece = tfs_piece_first(tensor); piece.size;
	     piece = tfs_piece_after(piece)) {
		const void *bytes;
		int err = tfs_staging_buffer_read(staging, piece, &bytes, why);

		if (err)
			return err;
		for (size_t i = 0; i < piece.size / width; i++)
			tally[width == 1 ? ((const uint8_t *)bytes)[i]
					 : ((const uint16_t *)bytes)[i]]++;
	}
	return 0;
}

static void scan_tally(struct pass *pass)
{
	size_t width = tfs_dtype_size(pass->summary->desc.dtype);

	for (size_t pattern = 0; pattern < PATTERNS; pattern++) {
		uint16_t wide = (uint16_t)pattern;
		uint8_t narrow = (uint8_t)pattern;

		if (pass->tally[pattern])
			scan_bytes(pass, width == 1 ? (const char *)&narrow : (const char *)&wide,
				   width, pass->tally[pattern]);
	}
}

static int scan(struct pass *pass, const struct tensorfs_tensor *tensor,
		struct tfs_staging_buffer *staging, struct tfs_why *why)
{
	if (pass->tally) {
		scan_tally(pass);
		return 0;
	}
	for (struct tfs_piece piece = tfs_piece_first(tensor); piece.size;
	     piece = tfs_piece_after(piece)) {
		const void *bytes;
		int err = tfs_staging_buffer_read(staging, piece, &bytes, why);

		if (err)
			return err;
		scan_bytes(pass, bytes, piece.size, 1);
	}
	return 0;
}

static void take_range(struct pass *pass, const long double *values, size_t count, uint64_t times)
{
	struct tfs_summary *summary = pass->summary;
	long double min = summary->min, max = summary->max, sum = 0;

	for (size_t i = 0; i < count; i++) {
		long double value = values[i];

		if (isnan(value)) {
			summary->nans += times;
		} else if (isinf(value)) {
			summary->infinities += times;
		} else {
			summary->finite += times;
			summary->zeros += value == 0 ? times : 0;
			min = value < min ? value : min;
			max = value > max ? value : max;
			sum += value;
		}
	}
	summary->min = min;
	summary->max = max;
	pass->sum += sum * times;
}

/* `scale` is bins per unit. Rounding can pick the wrong bin, so the edges are checked too. */
static size_t find_bin(const struct tfs_summary *summary, long double value, long double scale)
{
	size_t last = summary->bin_count - 1;
	size_t bin = tfs_min((unsigned)(double)((value - summary->min) * scale), last);

	while (bin && value < summary->bins[bin].low)
		bin--;
	while (bin < last && value >= summary->bins[bin + 1].low)
		bin++;
	return bin;
}

static void take_spread(struct pass *pass, const long double *values, size_t count, uint64_t times)
{
	struct tfs_summary *summary = pass->summary;
	long double width = summary->bins[1].low - summary->min, squares = 0;
	long double scale = summary->bin_count > 1 && width ? 1 / width : 0;

	for (size_t i = 0; i < count; i++) {
		long double value = values[i];

		if (!isfinite(value))
			continue;
		summary->bins[find_bin(summary, value, scale)].count += times;
		squares += (value - summary->mean) * (value - summary->mean);
	}
	pass->sum += squares * times;
}

/* Bins of integers have whole widths, or some would seem fuller only for spanning more. */
static void lay_out_bins(struct tfs_summary *summary)
{
	bool is_integer = tfs_dtype_is_integer(summary->desc.dtype);
	long double range = summary->max - summary->min, width = range / TFS_BINS_MAX;

	summary->bin_count = range ? TFS_BINS_MAX : 1;
	if (is_integer) {
		uint64_t whole_width = (uint64_t)range / TFS_BINS_MAX + 1;

		width = whole_width;
		summary->bin_count = (uint64_t)range / whole_width + 1;
	}
	for (size_t i = 0; i < summary->bin_count; i++) {
		summary->bins[i].low = summary->min + i * width;
		summary->bins[i].high = i + 1 < summary->bin_count
						? summary->min + (i + 1) * width - is_integer
						: summary->max;
	}
}

static struct tfs_ends ends_of(uint64_t length)
{
	struct tfs_ends ends = { .count = tfs_min(length, 2 * TFS_CORNER) };

	for (size_t i = 0; i < ends.count; i++)
		ends.at[i] = i < TFS_CORNER ? i : length - ends.count + i;
	return ends;
}

static int read_value(const struct tensorfs_tensor *tensor, struct tfs_staging_buffer *staging,
		      uint64_t position, struct tfs_value *value, struct tfs_why *why)
{
	uint32_t dtype = tensor->desc.dtype;
	size_t width = tfs_dtype_size(dtype), packing = values_per_element(dtype);
	struct tfs_piece element = { tensor, position / packing * width, width };
	long double parts[2];
	const void *bytes;
	int err = tfs_staging_buffer_read(staging, element, &bytes, why);

	if (err)
		return err;
	tfs_elements_decode(dtype, bytes, 1, parts);
	*value = (struct tfs_value){ parts[position % packing],
				     tfs_dtype_is_complex(dtype) ? parts[1] : 0 };
	return 0;
}

static int read_corners(const struct tensorfs_tensor *tensor, struct tfs_staging_buffer *staging,
			struct tfs_corners *corners, struct tfs_why *why)
{
	const struct tensorfs_desc *desc = &tensor->desc;
	uint64_t across = desc->rank ? desc->shape[desc->rank - 1] : 1;
	int err = 0;

	corners->rows = ends_of(desc->size / tfs_dtype_size(desc->dtype) / across);
	across *= values_per_element(desc->dtype);
	corners->columns = ends_of(across);
	for (size_t row = 0; row < corners->rows.count; row++)
		for (size_t column = 0; column < corners->columns.count && !err; column++)
			err = read_value(tensor, staging,
					 corners->rows.at[row] * across +
						 corners->columns.at[column],
					 &corners->values[row][column], why);
	return err;
}

static int measure(const struct tensorfs_tensor *tensor, struct tfs_staging_buffer *staging,
		   const uint64_t *tally, struct tfs_summary *summary, struct tfs_why *why)
{
	struct pass range = { summary, tally, take_range },
		    spread = { summary, tally, take_spread };
	int err = scan(&range, tensor, staging, why);

	if (err || !summary->finite)
		return err;
	summary->mean = range.sum / summary->finite;
	lay_out_bins(summary);
	err = scan(&spread, tensor, staging, why);
	summary->deviation = sqrtl(spread.sum / summary->finite);
	return err;
}

int tfs_summarise(const struct tensorfs_tensor *tensor, struct tfs_staging_buffer *staging,
		  struct tfs_summary *summary, struct tfs_why *why)
{
	uint64_t *tally = NULL;

	*summary = (struct tfs_summary){ .desc = tensor->desc, .min = INFINITY, .max = -INFINITY };
	if (!tensor->desc.size)
		return 0;

	int err = read_corners(tensor, staging, &summary->corners, why);

	if (!err && tfs_dtype_size(tensor->desc.dtype) <= sizeof(uint16_t)) {
		tally = tfs_alloc(PATTERNS * sizeof(*tally));
		err = count_patterns(tensor, staging, tally, why);
	}
	if (!err)
		err = measure(tensor, staging, tally, summary, why);
	free(tally);
	return err;
}

size_t tfs_summary_row_index(const struct tfs_summary *summary, size_t row,
			     uint64_t index[TENSORFS_RANK_MAX])
{
	const struct tensorfs_desc *desc = &summary->desc;
	size_t count = desc->rank ? desc->rank - 1 : 0;
	uint64_t position = summary->corners.rows.at[row];

	for (size_t axis = count; axis--; position /= desc->shape[axis])
		index[axis] = position % desc->shape[axis];
	return count;
}
