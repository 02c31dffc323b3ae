#include "tools/bench/options.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>

#include <tensorfs/types.h>

#include "common/text.h"

#define BULK_BYTES_MAX (1024 * TFS_GIB)

static const struct option flags[] = {
	{ "device", required_argument, NULL, 'd' },
	{ "help", no_argument, NULL, 'h' },
	{ "json", no_argument, NULL, 'j' },
	{ "only", required_argument, NULL, 'o' },
	{ "quick", no_argument, NULL, 'q' },
	{ "rdma-device", required_argument, NULL, 'n' },
	{ "runs", required_argument, NULL, 'r' },
	{ "size", required_argument, NULL, 's' },
	{ "transport", required_argument, NULL, 't' },
	{ 0 },
};

void tfs_bench_options_print_help(void)
{
	puts("Usage: tensorfs bench [OPTION]...\n"
	     "\n"
	     "Starts two nodes of its own on loopback, measures them beside raw sockets and plain\n"
	     "copies, and checks the bytes that arrive. Each case gets fresh nodes. Only `files`\n"
	     "mounts them, and it is left out where this user cannot mount.\n"
	     "\n"
	     "  --only CASE          run one case, with its baselines\n"
	     "  --size SIZE          of a large tensor (256M); `view` takes four times this\n"
	     "  --runs N             warm runs after the cold one (5)\n"
	     "  --device cpu|cuda:N  where the library's tensors live (cpu)\n"
	     "  --transport NAME     passed to `tensorfs serve` (auto); `paths` then tries no other\n"
	     "  --rdma-device NAME   the one NIC to use (for `paths`, the first that is active)\n"
	     "  --quick              tiny sizes, to see that it works; the figures mean little\n"
	     "  --json               print JSON, with every sample, instead of a table\n"
	     "\n"
	     "Example: tensorfs bench --only transfer --size 1G --json");
}

static int refuse(const char *text, const char *expected)
{
	fprintf(stderr, "tensorfs bench: '%s' is not %s; see tensorfs bench --help\n", text,
		expected);
	return -EINVAL;
}

static int parse_size(const char *text, size_t *bytes)
{
	if (tfs_parse_size(text, bytes) || *bytes == 0 || *bytes > BULK_BYTES_MAX)
		return refuse(text, "a size from 1 to 1T, such as 64M");
	return 0;
}

static int parse_runs(const char *text, size_t *runs)
{
	if (tfs_parse_u64(text, runs) || *runs == 0 || *runs > TFS_BENCH_RUNS_MAX)
		return refuse(text, "a number of runs from 1 to 100");
	return 0;
}

static int parse_device(const char *text, uint32_t *device)
{
	if (tfs_parse_space(text, device) || *device == TENSORFS_AUTO)
		return refuse(text, "a device such as cpu or cuda:0");
	if (!TFS_HAVE_CUDA && *device != TENSORFS_HOST)
		return refuse(text, "usable in this build, which left GPU support out");
	return 0;
}

static int take_flag(struct tfs_bench_options *options, int flag, const char *word)
{
	switch (flag) {
	case 'd':
		return parse_device(optarg, &options->device);
	case 'h':
		options->help = true;
		return 0;
	case 'j':
		options->json = true;
		return 0;
	case 'n':
		options->rdma_device = optarg;
		return 0;
	case 'o':
		options->only = optarg;
		return 0;
	case 'q':
		options->quick = true;
		return 0;
	case 'r':
		return parse_runs(optarg, &options->runs);
	case 's':
		return parse_size(optarg, &options->bulk_bytes);
	case 't':
		options->transport = optarg;
		return 0;
	case ':':
		return refuse(word, "followed by its value");
	default:
		return refuse(word, "an option");
	}
}

static void fill_in_sizes(struct tfs_bench_options *options)
{
	bool quick = options->quick;

	if (!options->runs)
		options->runs = quick ? 2 : 5;
	if (!options->bulk_bytes)
		options->bulk_bytes = quick ? 4 * TFS_MIB : 256 * TFS_MIB;
	options->local_bytes = 4 * options->bulk_bytes;
	options->many = quick ? 100 : 10000;
	options->round_trips = quick ? 20 : 1000;
	options->watch_s = quick ? 1 : 3;
}

int tfs_bench_options_parse(int argc, char **argv, struct tfs_bench_options *options)
{
	int flag;

	*options = (struct tfs_bench_options){
		.transport = "auto",
		.device = TENSORFS_HOST,
	};
	optind = 0;
	while ((flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1) {
		int err = take_flag(options, flag, argv[optind - 1]);

		if (err)
			return err;
	}
	if (optind < argc)
		return refuse(argv[optind], "an option");
	options->far_device = options->device;
	fill_in_sizes(options);
	return 0;
}
