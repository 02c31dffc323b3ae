#include "cluster/view/device_table.h"

#include <string.h>

#include "cluster/view/counted.h"
#include "common/alloc.h"
#include "common/text.h"

#define SEAT_SIZE_MIN 54

void tfs_ledger_finish(struct tfs_ledger *ledger)
{
	free(ledger->seats);
	*ledger = (struct tfs_ledger){ 0 };
}

void tfs_ledger_copy(struct tfs_ledger *to, const struct tfs_ledger *from)
{
	struct tfs_ledger copy = *from;

	copy.seats = copy.count ? tfs_memdup(from->seats, copy.count * sizeof(*copy.seats)) : NULL;
	tfs_ledger_finish(to);
	*to = copy;
}

void tfs_ledger_add(struct tfs_ledger *ledger, const struct tfs_seat *seat)
{
	ledger->seats = tfs_realloc(ledger->seats, (ledger->count + 1) * sizeof(*seat));
	ledger->seats[ledger->count++] = *seat;
}

void tfs_ledger_remove(struct tfs_ledger *ledger, struct tfs_seat *seat)
{
	size_t following = (size_t)(ledger->seats + --ledger->count - seat);

	memmove(seat, seat + 1, following * sizeof(*seat));
}

struct tfs_seat *tfs_ledger_find(const struct tfs_ledger *ledger, const char *name)
{
	for (size_t i = 0; i < ledger->count; i++)
		if (!strcmp(ledger->seats[i].name, name))
			return &ledger->seats[i];
	return NULL;
}

static void encode_seat(const struct tfs_seat *seat, struct tfs_buf *buf)
{
	size_t start = tfs_counted_begin(buf);

	tfs_put_text(buf, seat->name);
	tfs_put_u64(buf, seat->host);
	tfs_put_u64(buf, seat->fabric);
	tfs_put_u64(buf, seat->gpus);
	tfs_put_u64(buf, seat->renumbered);
	tfs_put_u32(buf, seat->partition);
	tfs_put_u32(buf, seat->first_device);
	tfs_put_u32(buf, seat->device_count);
	tfs_put_u8(buf, seat->chose_partition);
	tfs_counted_end(buf, start);
}

static void decode_seat(struct tfs_reader *reader, struct tfs_seat *seat)
{
	struct tfs_reader fields = tfs_get_counted(reader);

	tfs_copy_text(seat->name, sizeof(seat->name), tfs_get_text(&fields, TFS_NAME_MAX));
	seat->host = tfs_get_u64(&fields);
	seat->fabric = tfs_get_u64(&fields);
	seat->gpus = tfs_get_u64(&fields);
	seat->renumbered = tfs_get_u64(&fields);
	seat->partition = tfs_get_u32(&fields);
	seat->first_device = tfs_get_u32(&fields);
	seat->device_count = tfs_get_u32(&fields);
	seat->chose_partition = tfs_get_u8(&fields);
	tfs_reader_require(reader, !fields.failed);
}

void tfs_ledger_encode(const struct tfs_ledger *ledger, struct tfs_buf *buf)
{
	size_t start = tfs_counted_begin(buf);

	tfs_put_u64(buf, ledger->revision);
	tfs_put_u32(buf, ledger->next_partition);
	tfs_put_u32(buf, ledger->next_device);
	tfs_put_u32(buf, (uint32_t)ledger->count);
	for (size_t i = 0; i < ledger->count; i++)
		encode_seat(&ledger->seats[i], buf);
	tfs_counted_end(buf, start);
}

void tfs_ledger_decode(struct tfs_reader *reader, struct tfs_ledger *ledger)
{
	struct tfs_reader fields = tfs_get_counted(reader);

	*ledger = (struct tfs_ledger){ .revision = tfs_get_u64(&fields) };
	ledger->next_partition = tfs_get_u32(&fields);
	ledger->next_device = tfs_get_u32(&fields);
	tfs_reader_require(&fields,
			   ledger->next_device <= INT32_MAX); /* so that adding cannot wrap */

	uint32_t count = tfs_get_count(&fields, SEAT_SIZE_MIN);

	tfs_reader_require(&fields, count <= TFS_SEATS_MAX);
	for (uint32_t i = 0; i < count && !fields.failed; i++) {
		struct tfs_seat seat = { 0 };

		decode_seat(&fields, &seat);
		tfs_reader_require(&fields, (uint64_t)seat.first_device + seat.device_count <=
						    ledger->next_device);
		tfs_ledger_add(ledger, &seat);
	}
	tfs_reader_require(reader, !fields.failed);
}
