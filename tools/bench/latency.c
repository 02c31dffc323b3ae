/* A small tensor from a put on one node to a get on the other, with a fresh key each time. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/bench/case.h"

#define STEP "1"

/* For a get to reach its key's home, and wait there. A sleep would idle the core. */
#define SETTLE_S 300e-6

/* Someone with their own tensor, to put from and to get into. */
struct player {
	struct tensorfs *fs;
	struct tensorfs_options options;
	struct tensorfs_tensor tensor;
	size_t turns;
};

struct game {
	const struct tfs_bench *bench;
	struct player sender, receiver; /* on the producer's node */
	struct player far_end;		/* on the consumer's, with a thread of its own */
	int arrivals[2]; /* a pipe of the times at which the far end's gets returned */
};

static struct player create_player(const struct tfs_bench *bench, struct tensorfs *fs)
{
	return (struct player){
		.fs = fs,
		.options.device = bench->options->device,
		.tensor.data = bench->memory->allocate(TFS_BENCH_SMALL_BYTES),
		.tensor.device = bench->options->device,
		.tensor.desc = tfs_bench_describe_bytes(TFS_BENCH_SMALL_BYTES),
		.turns = 1 + bench->options->runs * bench->options->round_trips,
	};
}

static void put_ball(struct player *player, const char *kind, size_t turn)
{
	char key[32];

	snprintf(key, sizeof(key), "%s%zu", kind, turn);
	tfs_bench_require(tensorfs_put(player->fs, STEP, key, &player->tensor, &player->options),
			  "put");
}

static void get_ball(struct player *player, const char *kind, size_t turn)
{
	char key[32];

	snprintf(key, sizeof(key), "%s%zu", kind, turn);
	tfs_bench_require(tensorfs_get(player->fs, STEP, key, &player->options, &player->tensor),
			  "get");
}

static void *echo(void *argument)
{
	struct game *game = argument;

	for (size_t turn = 0; turn < game->far_end.turns; turn++) {
		get_ball(&game->far_end, "ping", turn);
		put_ball(&game->far_end, "pong", turn);
	}
	return NULL;
}

/* Half of a round trip. The answer lands in other memory, so that only a real one can pass. */
static double half_round_trip_s(struct game *game, size_t turn)
{
	const struct tfs_bench_memory *memory = game->bench->memory;
	double start, seconds;

	tfs_bench_fill(memory, game->sender.tensor.data, TFS_BENCH_SMALL_BYTES, turn, 0);
	start = tfs_bench_now_s();
	put_ball(&game->sender, "ping", turn);
	get_ball(&game->receiver, "pong", turn);
	seconds = tfs_bench_now_s() - start;
	tfs_bench_verify_tensor(memory, &game->receiver.tensor, TFS_BENCH_SMALL_BYTES, turn, 0);
	return seconds / 2;
}

static void *await_balls(void *argument)
{
	struct game *game = argument;

	for (size_t turn = 0; turn < game->far_end.turns; turn++) {
		get_ball(&game->far_end, "ball", turn);

		double arrival_s = tfs_bench_now_s();

		tfs_bench_write_all(game->arrivals[1], &arrival_s, sizeof(arrival_s));
	}
	return NULL;
}

/* One way, to a reader that is waiting already. */
static double hand_off_s(struct game *game, size_t turn)
{
	const struct tfs_bench_memory *memory = game->bench->memory;
	double settled_s = tfs_bench_now_s() + SETTLE_S, start, arrival_s;

	tfs_bench_fill(memory, game->sender.tensor.data, TFS_BENCH_SMALL_BYTES, turn, 0);
	while ((start = tfs_bench_now_s()) < settled_s)
		sched_yield();
	put_ball(&game->sender, "ball", turn);
	tfs_bench_read_all(game->arrivals[0], &arrival_s, sizeof(arrival_s));
	tfs_bench_verify_tensor(memory, &game->far_end.tensor, TFS_BENCH_SMALL_BYTES, turn, 0);
	return arrival_s - start;
}

/* The very first turn is the cold sample, and each run gives its median. */
static void play(struct game *game, const char *name, double (*turn_s)(struct game *, size_t),
		 void *(*far_part)(void *), const struct tfs_bench_result *baseline)
{
	const struct tfs_bench *bench = game->bench;
	struct tfs_bench_result *result =
		tfs_bench_report_add(bench->report, name, "us", TFS_BENCH_SMALL_BYTES);
	size_t count = bench->options->round_trips, turn = 0;
	double *times_us = tfs_bench_allocate(count, sizeof(*times_us));
	pthread_t thread;

	if (pthread_create(&thread, NULL, far_part, game))
		tfs_bench_fail("cannot start a thread");
	tfs_bench_result_sample(result, turn_s(game, turn++) * 1e6);
	for (size_t run = 0; run < bench->options->runs; run++) {
		for (size_t i = 0; i < count; i++)
			times_us[i] = turn_s(game, turn++) * 1e6;
		tfs_bench_result_sample(result, tfs_bench_median(times_us, count));
	}
	pthread_join(thread, NULL);
	tfs_bench_note_transport(result, &game->far_end.tensor);
	tfs_bench_report_compare(bench->report, result, baseline);
	free(times_us);
}

void tfs_bench_latency(struct tfs_bench *bench)
{
	const struct tfs_bench_result *tcp = tfs_bench_baseline_tcp_latency(bench);
	struct game game = {
		.bench = bench,
		.sender = create_player(bench, bench->producer),
		.receiver = create_player(bench, bench->producer),
		.far_end = create_player(bench, bench->consumer),
	};

	tfs_bench_require_system(pipe(game.arrivals), "make a pipe");
	play(&game, "hand-off", hand_off_s, await_balls, tcp);
	play(&game, "latency", half_round_trip_s, echo, tcp);
	close(game.arrivals[0]);
	close(game.arrivals[1]);
	bench->memory->release(game.far_end.tensor.data);
	bench->memory->release(game.receiver.tensor.data);
	bench->memory->release(game.sender.tensor.data);
}
