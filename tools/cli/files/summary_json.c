#include <math.h>

#include "tensor/formats/element.h"
#include "tools/cli/files/summary_print.h"

/* JSON has no NaN or infinity, and its readers' integers end at 63 bits: those are strings. */
static json_t *number_json(long double number, bool is_integer)
{
	if (is_integer)
		return number <= INT64_MAX ? json_integer((json_int_t)number)
					   : json_sprintf("%.0Lf", number);
	if (isfinite((double)number))
		return json_real((double)number);
	return json_string(isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
}

static json_t *value_json(const struct tfs_value *value, uint32_t dtype)
{
	if (dtype == TENSORFS_BOOL)
		return json_boolean(value->real != 0);
	if (tfs_dtype_is_complex(dtype))
		return json_pack("[oo]", number_json(value->real, false),
				 number_json(value->imaginary, false));
	return number_json(value->real, tfs_dtype_is_integer(dtype));
}

static json_t *corner_json(const struct tfs_summary *summary, size_t row, size_t column)
{
	uint64_t index[TENSORFS_RANK_MAX];
	size_t count = tfs_summary_row_index(summary, row, index);
	json_t *position = json_array();

	if (summary->desc.rank)
		index[count++] = summary->corners.columns.at[column];
	for (size_t axis = 0; axis < count; axis++)
		json_array_append_new(position, json_integer((json_int_t)index[axis]));
	return json_pack("{s:o, s:o}", "index", position, "value",
			 value_json(&summary->corners.values[row][column], summary->desc.dtype));
}

static json_t *corners_json(const struct tfs_summary *summary)
{
	json_t *corners = json_array();

	for (size_t row = 0; row < summary->corners.rows.count; row++)
		for (size_t column = 0; column < summary->corners.columns.count; column++)
			json_array_append_new(corners, corner_json(summary, row, column));
	return corners;
}

static json_t *histogram_json(const struct tfs_summary *summary)
{
	bool is_integer = tfs_dtype_is_integer(summary->desc.dtype);
	json_t *bins = json_array();

	for (const struct tfs_bin *bin = summary->bins; bin < summary->bins + summary->bin_count;
	     bin++)
		json_array_append_new(bins, json_pack("{s:o, s:o, s:I}", "low",
						      number_json(bin->low, is_integer), "high",
						      number_json(bin->high, is_integer), "count",
						      (json_int_t)bin->count));
	return bins;
}

static json_t *statistic_json(const struct tfs_summary *summary, long double number,
			      bool is_integer)
{
	return summary->finite ? number_json(number, is_integer) : json_null();
}

void tfs_summary_json(const struct tfs_summary *summary, json_t *object)
{
	bool is_integer = tfs_dtype_is_integer(summary->desc.dtype);
	uint64_t values = summary->finite + summary->nans + summary->infinities;

	json_object_set_new(object, "values", json_integer((json_int_t)values));
	json_object_set_new(object, "zeros", json_integer((json_int_t)summary->zeros));
	json_object_set_new(object, "nan", json_integer((json_int_t)summary->nans));
	json_object_set_new(object, "inf", json_integer((json_int_t)summary->infinities));
	json_object_set_new(object, "min", statistic_json(summary, summary->min, is_integer));
	json_object_set_new(object, "max", statistic_json(summary, summary->max, is_integer));
	json_object_set_new(object, "mean", statistic_json(summary, summary->mean, false));
	json_object_set_new(object, "std", statistic_json(summary, summary->deviation, false));
	json_object_set_new(object, "histogram", histogram_json(summary));
	json_object_set_new(object, "corners", corners_json(summary));
}
