#include "tools/bench/options.h"

#include <errno.h>
#include <stdio.h>

#include <tensorfs/types.h>

#include "common/text.h"
#include "tools/options/options.h"

#define FIELD(member) TFS_FIELD(struct tfs_bench_options, member)

static bool parse_device(const char *text, void *field)
{
	uint32_t *device = field;

	return !tfs_parse_space(text, device) && *device != TENSORFS_AUTO &&
	       (TFS_HAVE_CUDA || *device == TENSORFS_HOST);
}

static const struct tfs_value_type a_device = {
	TFS_HAVE_CUDA ? "a device such as cpu or cuda:0"
		      : "only cpu in this build, which left GPU support out",
	.parse = parse_device
};
static const struct tfs_value_type a_size = { "a size from 1 to 1T, such as 64M", tfs_parse_size, 1,
					      1024 * TFS_GIB };
static const struct tfs_value_type a_run_count = { "a number of runs from 1 to 100", tfs_parse_u64,
						   1, TFS_BENCH_RUNS_MAX };

static const struct tfs_value_type a_key_count = { "a number of keys from 1 to 100000000",
						   tfs_parse_u64, 1, 100000000 };

static const struct tfs_value_type a_wait = { "a number of seconds from 1 to 86400", tfs_parse_u64,
					      1, 86400 };

static const struct tfs_option flags[] = {
	{ "device", &a_device, FIELD(device) },
	{ "encrypt", &tfs_value_flag, FIELD(encrypts) },
	{ "json", &tfs_value_flag, FIELD(json) },
	{ "keys", &a_key_count, FIELD(keys) },
	{ "only", &tfs_value_text, FIELD(only) },
	{ "quick", &tfs_value_flag, FIELD(quick) },
	{ "rdma-device", &tfs_value_text, FIELD(rdma_device) },
	{ "runs", &a_run_count, FIELD(runs) },
	{ "size", &a_size, FIELD(bulk_bytes) },
	{ "transport", &tfs_value_text, FIELD(transport) },
	{ "verify", &tfs_value_flag, FIELD(verifies) },
	{ "wait", &a_wait, FIELD(wait_s) },
};

void tfs_bench_options_print_help(void)
{
	puts("Usage: tensorfs bench [OPTION]...\n"
	     "\n"
	     "Starts two nodes of its own on loopback, measures them beside raw sockets and plain\n"
	     "copies, and checks the bytes that arrive. Each case gets fresh nodes. Only `files`\n"
	     "mounts them, and it is left out where this user cannot mount.\n"
	     "\n"
	     "`strided` and `matmul` need a GPU, and a Python with PyTorch and tensorfs: $PYTHON,\n"
	     "or else the one that this command was installed into, or python3.\n"
	     "\n"
	     "  --only CASE          run one case, with its baselines\n"
	     "  --size SIZE          of a large tensor (256M); `view` takes four times this\n"
	     "  --runs N             warm runs after the cold one (5)\n"
	     "  --keys N             that the cluster has in `members` (1000000)\n"
	     "  --device cpu|cuda:N  where the library's tensors live (cpu)\n"
	     "  --transport NAME     passed to `tensorfs serve` (auto); `paths` then tries no other\n"
	     "  --encrypt, --verify  passed on too; the first adds OpenSSL as a baseline\n"
	     "  --rdma-device NAME   the one NIC to use (for `paths`, the first that is active)\n"
	     "  --wait SECONDS       for Python to finish `strided` or `matmul` (600)\n"
	     "  --quick              tiny sizes, to see that it works; the figures mean little\n"
	     "  --json               print JSON, with every sample, instead of a table\n"
	     "\n"
	     "Example: tensorfs bench --only transfer --size 1G --json");
}

static void fill_in_sizes(struct tfs_bench_options *options)
{
	bool quick = options->quick;

	if (!options->runs)
		options->runs = quick ? 2 : 5;
	if (!options->bulk_bytes)
		options->bulk_bytes = quick ? 4 * TFS_MIB : 256 * TFS_MIB;
	if (!options->keys)
		options->keys = quick ? 1000 : 1000000;
	options->local_bytes = 4 * options->bulk_bytes;
	options->many = quick ? 100 : 10000;
	options->round_trips = quick ? 20 : 1000;
	options->watch_s = quick ? 1 : 3;
}

int tfs_bench_options_parse(int argc, char **argv, struct tfs_bench_options *options)
{
	struct tfs_command_line line = { flags, TFS_COUNT(flags), options };
	struct tfs_why why;

	*options = (struct tfs_bench_options){
		.transport = "auto",
		.device = TENSORFS_HOST,
		.wait_s = 600,
	};

	int err = tfs_command_line_parse(&line, argc, argv, &why);

	if (!err && line.word_count)
		err = tfs_fail(&why, -EINVAL, "'%s' is not an option", line.words[0]);
	if (err) {
		fprintf(stderr, "tensorfs bench: %s; see tensorfs bench --help\n", why.text);
		return err;
	}
	options->help = line.wants_help;
	options->far_device = options->device;
	fill_in_sizes(options);
	return 0;
}
