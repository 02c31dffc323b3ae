#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/buf.h"
#include "tensor/formats/element.h"
#include "tools/cli/files/summary_print.h"
#include "tools/cli/output.h"

#define BAR "########################################"
#define BAR_WIDTH (sizeof(BAR) - 1)

static struct tfs_word number_text(long double number, bool is_integer)
{
	struct tfs_word word = { "nan" }; /* whose sign means nothing */

	if (!isnan(number))
		snprintf(word.text, sizeof(word.text), is_integer ? "%.0Lf" : "%.6Lg", number);
	return word;
}

static struct tfs_word value_text(const struct tfs_value *value, uint32_t dtype)
{
	struct tfs_word word = number_text(value->real, tfs_dtype_is_integer(dtype));
	size_t length = strlen(word.text);

	if (dtype == TENSORFS_BOOL)
		tfs_copy_text(word.text, sizeof(word.text), value->real ? "true" : "false");
	if (tfs_dtype_is_complex(dtype))
		snprintf(word.text + length, sizeof(word.text) - length, "%c%sj",
			 value->imaginary < 0 ? '-' : '+',
			 number_text(fabsl(value->imaginary), false).text);
	return word;
}

static bool has_gap_before(const struct tfs_ends *ends, size_t i)
{
	return i && ends->at[i] != ends->at[i - 1] + 1;
}

/* "[2,0,:]", as NumPy would select it. */
static struct tfs_buf row_label(const struct tfs_summary *summary, size_t row)
{
	uint64_t index[TENSORFS_RANK_MAX];
	size_t count = tfs_summary_row_index(summary, row, index);
	struct tfs_buf label = { 0 };

	tfs_buf_printf(&label, "[");
	for (size_t axis = 0; axis < count; axis++)
		tfs_buf_printf(&label, "%" PRIu64 ",", index[axis]);
	tfs_buf_printf(&label, "%s]", summary->desc.rank ? ":" : "");
	return label;
}

static int widest_value(const struct tfs_summary *summary)
{
	const struct tfs_corners *corners = &summary->corners;
	size_t widest = 0;

	for (size_t row = 0; row < corners->rows.count; row++)
		for (size_t column = 0; column < corners->columns.count; column++)
			widest = tfs_max(widest, strlen(value_text(&corners->values[row][column],
								   summary->desc.dtype)
								.text));
	return (int)widest;
}

static void print_row(const struct tfs_summary *summary, size_t row, int label_width, int width)
{
	const struct tfs_corners *corners = &summary->corners;
	struct tfs_buf label = row_label(summary, row);

	tfs_print(stdout, TFS_DIM, "  %-*s", label_width, (const char *)label.data);
	for (size_t column = 0; column < corners->columns.count; column++) {
		const struct tfs_value *value = &corners->values[row][column];

		if (has_gap_before(&corners->columns, column))
			tfs_print(stdout, TFS_DIM, "  ...");
		tfs_print(stdout,
			  isfinite(value->real) && isfinite(value->imaginary) ? TFS_PLAIN : TFS_BAD,
			  "  %*s", width, value_text(value, summary->desc.dtype).text);
	}
	putchar('\n');
	tfs_buf_finish(&label);
}

static void print_corners(const struct tfs_summary *summary)
{
	const struct tfs_ends *rows = &summary->corners.rows;
	struct tfs_buf longest_label = row_label(summary, rows->count - 1);
	int width = widest_value(summary);

	for (size_t row = 0; row < rows->count; row++) {
		if (has_gap_before(rows, row))
			tfs_print_line(stdout, TFS_DIM, "  ...");
		print_row(summary, row, (int)longest_label.size, width);
	}
	tfs_buf_finish(&longest_label);
}

static void print_statistics(const struct tfs_summary *summary)
{
	bool is_integer = tfs_dtype_is_integer(summary->desc.dtype);

	if (summary->finite)
		printf("  min %s  max %s  mean %s  std %s%s\n",
		       number_text(summary->min, is_integer).text,
		       number_text(summary->max, is_integer).text,
		       number_text(summary->mean, false).text,
		       number_text(summary->deviation, false).text,
		       tfs_dtype_is_complex(summary->desc.dtype) ? "  (of the magnitudes)" : "");
	printf("  values %" PRIu64 "  zeros %" PRIu64,
	       summary->finite + summary->nans + summary->infinities, summary->zeros);
	tfs_print(stdout, summary->nans ? TFS_BAD : TFS_PLAIN, "  NaN %" PRIu64, summary->nans);
	tfs_print_line(stdout, summary->infinities ? TFS_BAD : TFS_PLAIN, "  Inf %" PRIu64,
		       summary->infinities);
}

static void print_histogram(const struct tfs_summary *summary)
{
	bool is_integer = tfs_dtype_is_integer(summary->desc.dtype);
	const struct tfs_bin *end = summary->bins + summary->bin_count;
	uint64_t fullest = 1;
	size_t width = 0;

	for (const struct tfs_bin *bin = summary->bins; bin < end; bin++) {
		fullest = tfs_max(fullest, bin->count);
		width = tfs_max(width, tfs_max(strlen(number_text(bin->low, is_integer).text),
					       strlen(number_text(bin->high, is_integer).text)));
	}
	for (const struct tfs_bin *bin = summary->bins; bin < end; bin++) {
		/* Rounded up, since a single outlier is what one looks for. */
		int length = (int)((bin->count * BAR_WIDTH + fullest - 1) / fullest);

		printf("  %*s to %*s  %*" PRIu64 "%s%.*s\n", (int)width,
		       number_text(bin->low, is_integer).text, (int)width,
		       number_text(bin->high, is_integer).text,
		       snprintf(NULL, 0, "%" PRIu64, fullest), bin->count, length ? "  " : "",
		       length, BAR);
	}
}

void tfs_summary_print(const struct tfs_summary *summary)
{
	if (!summary->desc.size)
		return;
	putchar('\n');
	print_corners(summary);
	putchar('\n');
	print_statistics(summary);
	if (summary->bin_count > 1) {
		putchar('\n');
		print_histogram(summary);
	}
}
