#include "common/timers.h"
#include "tests/fixtures/unit.h"

static struct tfs_timers timers;
static uint64_t fired, last_due_ms;

static void note(struct tfs_timer *timer)
{
	assert_false(tfs_timer_is_running(timer));
	assert_true(timer->due_ms >= last_due_ms);
	last_due_ms = timer->due_ms;
	fired++;
}

static void repeat(struct tfs_timer *timer)
{
	tfs_timers_start(&timers, timer, timer->due_ms + 10, repeat);
}

static void timers_fire_in_order_whatever_was_stopped_or_restarted(void **state)
{
	struct tfs_timer all[500] = { 0 };
	uint64_t random = 1;

	for (size_t i = 0; i < 5000; i++) {
		struct tfs_timer *timer = &all[unit_random(&random, TFS_COUNT(all))];

		if (unit_random(&random, 3))
			tfs_timers_start(&timers, timer, unit_random(&random, 1000), note);
		else
			tfs_timers_stop(&timers, timer);
	}
	for (uint64_t now_ms = 0; now_ms <= 1000; now_ms += 50) {
		uint64_t expected = fired;

		for (size_t i = 0; i < TFS_COUNT(all); i++)
			expected += tfs_timer_is_running(&all[i]) && all[i].due_ms <= now_ms;
		tfs_timers_run(&timers, now_ms);
		assert_int_equal(fired, expected);
	}
	assert_int_equal(tfs_timers_next_ms(&timers), TFS_NEVER);
	tfs_timers_finish(&timers);
}

static void timer_may_restart_itself(void **state)
{
	struct tfs_timer timer = { 0 };

	tfs_timers_start(&timers, &timer, 10, repeat);
	tfs_timers_run(&timers, 35);
	assert_int_equal(tfs_timers_next_ms(&timers), 40);
	tfs_timers_finish(&timers);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_in_order_whatever_was_stopped_or_restarted),
		cmocka_unit_test(timer_may_restart_itself),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
