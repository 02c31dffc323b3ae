#include "cluster/view/device_table.h"

#include <string.h>

#include "cluster/view/counted.h"
#include "common/alloc.h"
#include "common/text.h"

#define ROW_SIZE_MIN 54

void tfs_device_table_finish(struct tfs_device_table *devices)
{
	free(devices->rows);
	*devices = (struct tfs_device_table){ 0 };
}

void tfs_device_table_copy(struct tfs_device_table *to, const struct tfs_device_table *from)
{
	struct tfs_device_table copy = *from;

	copy.rows = copy.count ? tfs_memdup(from->rows, copy.count * sizeof(*copy.rows)) : NULL;
	tfs_device_table_finish(to);
	*to = copy;
}

void tfs_device_table_add(struct tfs_device_table *devices, const struct tfs_device_row *row)
{
	devices->rows = tfs_realloc(devices->rows, (devices->count + 1) * sizeof(*row));
	devices->rows[devices->count++] = *row;
}

void tfs_device_table_remove(struct tfs_device_table *devices, struct tfs_device_row *row)
{
	size_t following = (size_t)(devices->rows + --devices->count - row);

	memmove(row, row + 1, following * sizeof(*row));
}

struct tfs_device_row *tfs_device_table_find(const struct tfs_device_table *devices,
					     const char *name)
{
	for (size_t i = 0; i < devices->count; i++)
		if (!strcmp(devices->rows[i].name, name))
			return &devices->rows[i];
	return NULL;
}

static void encode_row(const struct tfs_device_row *row, struct tfs_buf *buf)
{
	size_t start = tfs_counted_begin(buf);

	tfs_put_text(buf, row->name);
	tfs_put_u64(buf, row->host);
	tfs_put_u64(buf, row->fabric);
	tfs_put_u64(buf, row->gpus);
	tfs_put_u64(buf, row->renumbered);
	tfs_put_u32(buf, row->partition);
	tfs_put_u32(buf, row->first_device);
	tfs_put_u32(buf, row->device_count);
	tfs_put_u8(buf, row->chose_partition);
	tfs_counted_end(buf, start);
}

static void decode_row(struct tfs_reader *reader, struct tfs_device_row *row)
{
	struct tfs_reader fields = tfs_get_counted(reader);

	tfs_copy_text(row->name, sizeof(row->name), tfs_get_text(&fields, TFS_NAME_MAX));
	row->host = tfs_get_u64(&fields);
	row->fabric = tfs_get_u64(&fields);
	row->gpus = tfs_get_u64(&fields);
	row->renumbered = tfs_get_u64(&fields);
	row->partition = tfs_get_u32(&fields);
	row->first_device = tfs_get_u32(&fields);
	row->device_count = tfs_get_u32(&fields);
	row->chose_partition = tfs_get_u8(&fields);
	tfs_reader_require(reader, !fields.failed);
}

void tfs_device_table_encode(const struct tfs_device_table *devices, struct tfs_buf *buf)
{
	size_t start = tfs_counted_begin(buf);

	tfs_put_u64(buf, devices->revision);
	tfs_put_u32(buf, devices->next_partition);
	tfs_put_u32(buf, devices->next_device);
	tfs_put_u32(buf, (uint32_t)devices->count);
	for (size_t i = 0; i < devices->count; i++)
		encode_row(&devices->rows[i], buf);
	tfs_counted_end(buf, start);
}

void tfs_device_table_decode(struct tfs_reader *reader, struct tfs_device_table *devices)
{
	struct tfs_reader fields = tfs_get_counted(reader);

	*devices = (struct tfs_device_table){ .revision = tfs_get_u64(&fields) };
	devices->next_partition = tfs_get_u32(&fields);
	devices->next_device = tfs_get_u32(&fields);
	tfs_reader_require(&fields,
			   devices->next_device <= INT32_MAX); /* so that adding cannot wrap */

	uint32_t count = tfs_get_count(&fields, ROW_SIZE_MIN);

	tfs_reader_require(&fields, count <= TFS_DEVICE_ROWS_MAX);
	for (uint32_t i = 0; i < count && !fields.failed; i++) {
		struct tfs_device_row row = { 0 };

		decode_row(&fields, &row);
		tfs_reader_require(&fields, (uint64_t)row.first_device + row.device_count <=
						    devices->next_device);
		tfs_device_table_add(devices, &row);
	}
	tfs_reader_require(reader, !fields.failed);
}
