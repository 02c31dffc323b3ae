/*
 * Any bytes as ioctls, batches and notes of a client attached to a real node. The kernel's part is
 * played here: this file takes libfuse's place, and each request must get one.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "common/packet.h"
#include "common/text.h"
#include "fs/fuse/operations.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/samples.h"

#define OTHER_COMMAND 0x80
#define ENTRIES_MAX 16
#define BATCH_SLOT (16 * TFS_KIB)

enum act {
	IOCTL, /* which of `commands`, or else an operation; the argument */
	BATCH, /* what lies on the command buffer */
	NOTE,
	MOVED,	/* which READ or WRITE, counted back from the last; the note */
	REVOKE, /* which batch loses its token */
};

struct fuse_req {
	size_t output_size;
};

static const unsigned commands[] = { TENSORFS_IOC_INFO, TENSORFS_IOC_BATCH, TENSORFS_IOC_DESCRIBE,
				     TENSORFS_IOC_POINTER, TENSORFS_IOC_FORGET };

static struct tfs_mount *mount;
static int client_socket;
static uint64_t client_id, commands_used;
static size_t unanswered;
static uint64_t move_ids[16];
static size_t move_count;

static void *req_userdata(fuse_req_t req)
{
	return mount;
}

static const struct fuse_ctx *req_ctx(fuse_req_t req)
{
	static const struct fuse_ctx caller = { .pid = 1 };

	return &caller;
}

static void req_interrupt_func(fuse_req_t req, fuse_interrupt_func_t function, void *data)
{
}

static int reply_ioctl(fuse_req_t req, int result, const void *output, size_t size)
{
	const struct tensorfs_call *call = output;

	require(size <= req->output_size);
	if (size == sizeof(*call)) {
		require(call->entry.status <= 0 && (!call->entry.status || *call->message));
		require(memchr(call->message, '\0', sizeof(call->message)));
	}
	unanswered--;
	free(req);
	return 0;
}

static int reply_err(fuse_req_t req, int err)
{
	require(err > 0);
	return reply_ioctl(req, 0, NULL, 0);
}

static void send_note(const struct tensorfs_note *note)
{
	tfs_packet_send(client_socket, note, sizeof(*note), -1, 0);
}

/* Says that it has mapped whatever it is asked to. Returns whether there was a note. */
static bool answer_note(void)
{
	struct tensorfs_note note;
	ssize_t size = recv(client_socket, &note, sizeof(note), MSG_DONTWAIT | MSG_TRUNC);

	if (size < (ssize_t)sizeof(note))
		return false;
	if (note.type == TENSORFS_NOTE_READ || note.type == TENSORFS_NOTE_WRITE) {
		size_t spans_size = (size_t)size - sizeof(note);

		require(spans_size >= sizeof(struct tensorfs_span) &&
			spans_size <= TENSORFS_SPANS_SIZE_MAX);
		move_ids[move_count++ % TFS_COUNT(move_ids)] = note.id;
	}
	if (note.type == TENSORFS_NOTE_WELCOME)
		client_id = note.id;
	if (note.type == TENSORFS_NOTE_RESERVE || note.type == TENSORFS_NOTE_MAP) {
		note.type = note.type == TENSORFS_NOTE_MAP ? TENSORFS_NOTE_MAPPED
							   : TENSORFS_NOTE_RESERVED;
		send_note(&note);
	}
	return true;
}

static void settle(void)
{
	do
		rig_settle();
	while (answer_note());
}

/* What an input leaves out is zero. */
static void fill(void *to, size_t size, struct tfs_reader *from)
{
	if (from->left)
		tfs_get_raw(from, to, tfs_min(size, from->left));
}

static void run_ioctl(unsigned command, const void *input)
{
	struct tfs_handle folder = { 0 };
	struct fuse_file_info file = { .fh = (uintptr_t)&folder };
	fuse_req_t req = tfs_alloc(sizeof(*req));

	req->output_size = _IOC_DIR(command) & _IOC_READ ? _IOC_SIZE(command) : 0;
	unanswered++;
	tfs_fuse_ioctl(req, FUSE_ROOT_ID, command, NULL, &file, 0, input,
		       _IOC_DIR(command) & _IOC_WRITE ? _IOC_SIZE(command) : 0, req->output_size);
}

/* An input counts clients from the attached one. */
static void play_ioctl(struct tfs_reader *arguments)
{
	uint8_t which = tfs_get_u8(arguments);
	unsigned command = which >= OTHER_COMMAND
				   ? commands[(which - OTHER_COMMAND) % TFS_COUNT(commands)]
				   : (unsigned)TENSORFS_IOC_OP(which);
	struct tensorfs_submit *start = tfs_alloc(_IOC_SIZE(command));

	fill(start, _IOC_SIZE(command), arguments);
	if (command != TENSORFS_IOC_FORGET)
		start->client += client_id;
	run_ioctl(command, start);
	free(start);
}

/* A million entries are allowed, and only slow. */
static void play_batch(struct tfs_reader *arguments)
{
	const struct tfs_client *client = tfs_client_find(mount->server, client_id);
	struct tensorfs_submit submit = { TENSORFS_ABI_VERSION, 0, client_id, commands_used };

	if (!client)
		return;

	struct tensorfs_batch *batch = (void *)(client->commands + commands_used);

	fill(batch, BATCH_SLOT, arguments);
	if (batch->count <= TENSORFS_BATCH_MAX)
		batch->count %= ENTRIES_MAX;
	commands_used += BATCH_SLOT;
	run_ioctl(TENSORFS_IOC_BATCH, &submit);
}

static void play_moved(struct tfs_reader *arguments)
{
	size_t back = tfs_get_u8(arguments);
	struct tensorfs_note note = { 0 };

	if (!move_count)
		return;
	fill(&note, sizeof(note), arguments);
	note.type = TENSORFS_NOTE_MOVED;
	note.id = move_ids[(move_count - 1 - back % move_count) % TFS_COUNT(move_ids)];
	send_note(&note);
}

static void play_revoke(struct tfs_reader *arguments)
{
	const struct tfs_client *client = tfs_client_find(mount->server, client_id);
	uint64_t offset = tfs_get_u8(arguments) * BATCH_SLOT;

	if (client && offset < commands_used)
		((struct tensorfs_batch *)(client->commands + offset))->terms.token = 0;
}

static void play(uint8_t kind, struct tfs_reader *arguments)
{
	struct tensorfs_note note = { 0 };

	if (kind == IOCTL) {
		play_ioctl(arguments);
	} else if (kind == BATCH) {
		play_batch(arguments);
	} else if (kind == MOVED) {
		play_moved(arguments);
	} else if (kind == REVOKE) {
		play_revoke(arguments);
	} else {
		fill(&note, sizeof(note), arguments);
		send_note(&note);
	}
	settle();
}

static void attach(struct tfs_node *node)
{
	int ends[2];

	mount = tfs_alloc(sizeof(*mount));
	mount->server = &node->server;
	mount->store = &node->store;
	mount->core = node->store.core;
	mount->loop = node->store.loop;
	tfs_fuse = (struct tfs_libfuse){ .req_userdata = req_userdata,
					 .req_ctx = req_ctx,
					 .req_interrupt_func = req_interrupt_func,
					 .reply_err = reply_err,
					 .reply_ioctl = reply_ioctl };
	require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	tfs_client_create(mount->server, ends[0], &(struct ucred){ getpid(), geteuid() });
	client_socket = ends[1];
	client_id = commands_used = move_count = 0;
	send_note(
		&(struct tensorfs_note){ .type = TENSORFS_NOTE_HELLO, .id = TENSORFS_ABI_VERSION });
	settle();
	require(client_id);
}

void fuzz_one(struct tfs_bytes input)
{
	struct tfs_node *node = rig_create();

	rig_lead();

	/* With its segment mapped, the pool serves without a worker, and so repeatably. */
	struct tfs_block *anchor = rig_block(1);

	attach(node);
	script_play(input, play);
	rig_stop();
	require(!unanswered && !mount->busy);
	close(client_socket);
	free(mount);
	tfs_block_unref(anchor);
	rig_destroy();
}

static struct tensorfs_entry sample_entry(enum tensorfs_op op, uint64_t handle)
{
	bool takes_handle = op == TENSORFS_OP_PUBLISH || op == TENSORFS_OP_RELEASE ||
			    op == TENSORFS_OP_WITHDRAW || op == TENSORFS_OP_KEEP;

	return (struct tensorfs_entry){
		.space = TENSORFS_HOST,
		.handle = takes_handle ? handle : 0,
		.desc = sample_meta(64).desc,
	};
}

static void put_call(struct tfs_buf *seed, enum tensorfs_op op, const char *key)
{
	struct tensorfs_call call = { .abi_version = TENSORFS_ABI_VERSION,
				      .terms.step = SAMPLE_STEP,
				      .entry = sample_entry(op, 1) };

	tfs_copy_text(call.key, sizeof(call.key), key);
	script_begin_act(seed, IOCTL);
	tfs_put_u8(seed, (uint8_t)op);
	tfs_buf_append(seed, &call, offsetof(struct tensorfs_call, key) + strlen(key));
}

static void put_batch(struct tfs_buf *seed, enum tensorfs_op op, const char *key, uint32_t count,
		      uint32_t token, uint64_t budget)
{
	struct tensorfs_batch batch = {
		.op = op,
		.count = count,
		.terms = { .token = token, .budget = budget, .step = SAMPLE_STEP }
	};

	script_begin_act(seed, BATCH);
	tfs_buf_append(seed, &batch, sizeof(batch));
	for (uint32_t i = 0; i < batch.count; i++) {
		struct tensorfs_entry entry = sample_entry(op, i + 1);

		entry.key_offset = sizeof(batch) + batch.count * sizeof(entry);
		entry.key_length = (uint32_t)strlen(key);
		tfs_buf_append(seed, &entry, sizeof(entry));
	}
	tfs_buf_append(seed, key, strlen(key));
}

/* One entry, followed by its key, its head and a body that starts with a counter. */
static void put_data_batch(struct tfs_buf *seed, enum tensorfs_op op, const char *key,
			   uint32_t flags, struct tfs_bytes head)
{
	static const char body[64] = "1";
	struct tensorfs_batch batch = { .op = op,
					.count = 1,
					.terms = { .flags = flags, .step = SAMPLE_STEP } };
	struct tensorfs_entry entry = {
		.space = TENSORFS_HOST,
		.key_offset = sizeof(batch) + sizeof(entry),
		.key_length = (uint32_t)strlen(key),
		.data_length = (uint32_t)(head.size + sizeof(body)),
		.head_length = (uint32_t)head.size,
		.desc = sample_meta(1).desc,
	};

	entry.data_offset = entry.key_offset + entry.key_length;
	script_begin_act(seed, BATCH);
	tfs_buf_append(seed, &batch, sizeof(batch));
	tfs_buf_append(seed, &entry, sizeof(entry));
	tfs_buf_append(seed, key, entry.key_length);
	tfs_buf_append(seed, head.data, head.size);
	tfs_buf_append(seed, body, sizeof(body));
}

static void make_data_seed(enum tensorfs_op op, const char *key)
{
	static const struct tensorfs_range index[] = { { .kind = TENSORFS_ELLIPSIS },
						       { -1, INT64_MIN, -2, TENSORFS_SLICE } };
	const struct tfs_bytes none = { "", 0 },
			       head = op == TENSORFS_OP_COMPARE_SET
					      ? (struct tfs_bytes){ "1", 1 }
					      : (struct tfs_bytes){ index, sizeof(index) };
	struct tfs_buf seed = { 0 };

	put_data_batch(&seed, TENSORFS_OP_PUBLISH, key, TENSORFS_TIED, none);
	put_data_batch(&seed, op, key, TENSORFS_MATCH, head);
	put_data_batch(&seed, op, key, TENSORFS_CHANGED, none);
	seed_save(&seed);
}

static void make_seeds_of(enum tensorfs_op op, const char *key)
{
	struct tensorfs_note cancel = { .type = TENSORFS_NOTE_CANCEL };
	struct tfs_buf seed = { 0 };

	put_call(&seed, TENSORFS_OP_ALLOC, "");
	put_call(&seed, TENSORFS_OP_PUBLISH, key);
	put_call(&seed, op, key);
	seed_save(&seed);
	put_call(&seed, TENSORFS_OP_ALLOC, "");
	put_batch(&seed, op, key, 2, 0, 0);
	put_call(&seed, TENSORFS_OP_PUBLISH, key);
	script_begin_act(&seed, NOTE);
	tfs_buf_append(&seed, &cancel, sizeof(cancel));
	seed_save(&seed);
	make_data_seed(op, key);
}

static void put_moved(struct tfs_buf *seed, int status)
{
	script_begin_act(seed, MOVED);
	tfs_put_u8(seed, 0);
	tfs_buf_append(seed, &(struct tensorfs_note){ .status = status },
		       sizeof(struct tensorfs_note));
}

/* A client lends a tensor, a read of it begins, and `ending` comes while that is under way. */
static void make_loan_seed(enum tensorfs_op lending, uint64_t budget, enum tensorfs_op ending,
			   int status)
{
	struct tfs_buf seed = { 0 };

	put_batch(&seed, lending, "w", 1, 1, 0);
	put_batch(&seed, TENSORFS_OP_VIEW, "w", budget ? 2 : 1, 2, budget);
	put_batch(&seed, ending, "w", 1, 3, 0);
	put_moved(&seed, -EINPROGRESS);
	put_moved(&seed, status);
	put_data_batch(&seed, TENSORFS_OP_VIEW, "w", 0, (struct tfs_bytes){ "", 0 });
	script_begin_act(&seed, REVOKE);
	tfs_put_u8(&seed, 0);
	put_moved(&seed, 0);
	seed_save(&seed);
}

static void make_loan_seeds(enum tensorfs_op lending, uint64_t budget)
{
	static const enum tensorfs_op endings[] = { TENSORFS_OP_WITHDRAW, TENSORFS_OP_KEEP,
						    TENSORFS_OP_RELEASE, TENSORFS_OP_UNLINK,
						    TENSORFS_OP_COPY_IN };

	for (size_t i = 0; i < TFS_COUNT(endings); i++) {
		make_loan_seed(lending, budget, endings[i], 0);
		make_loan_seed(lending, budget, endings[i], -EFAULT);
	}
}

void fuzz_make_seeds(void)
{
	struct tfs_buf seed = { 0 };

	for (size_t i = 0; i < TFS_COUNT(commands); i++) {
		script_begin_act(&seed, IOCTL);
		tfs_put_u8(&seed, (uint8_t)(OTHER_COMMAND + i));
		tfs_put_u64(&seed, TENSORFS_ABI_VERSION);
		seed_save(&seed);
	}
	for (enum tensorfs_op op = TENSORFS_OP_ALLOC; op <= TENSORFS_OP_COMPARE_SET; op++) {
		make_seeds_of(op, "w");
		make_seeds_of(op, "/job:worker/task:0/cpu:0;*;/job:worker/task:0/cpu:0;x;0:0");
	}
	for (uint64_t budget = 0; budget <= TENSORFS_BUDGET_MIN; budget += TENSORFS_BUDGET_MIN) {
		make_loan_seeds(TENSORFS_OP_SHARE, budget);
		make_loan_seeds(TENSORFS_OP_COPY_IN, budget);
	}
}
