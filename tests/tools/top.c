/* tensorfs top */
#include <termios.h>

#include "tests/fixtures/observing.h"

#define HOME "\033[H"
#define LEAVE "\033[?25h\033[?1049l"

static struct terminal *start_top(const struct node *node, unsigned short rows,
				  unsigned short columns)
{
	struct terminal *terminal = terminal_start(
		rows, columns, format("\"$TENSORFS_BIN\" top %s --interval 0.1", node->mount));

	assert_eventually(strstr(terminal_text(terminal), "q quits"));
	return terminal;
}

static bool echoes(const struct terminal *terminal)
{
	struct termios modes;

	must(tcgetattr(terminal->fd, &modes));
	return modes.c_lflag & ECHO;
}

static json_t *picture_of(const struct node *node)
{
	return parse_json(
		output_of(child_tensorfs("top %s --interval 0.1 --json", node->mount), 0));
}

static bool shows_flow(const json_t *picture)
{
	const json_t *flow = find_in(json_object_get(picture, "traffic"), "transport", "tcp");
	const json_t *nodes = json_object_get(picture, "nodes");

	if (!flow || !number_in(flow, "bytes_per_second"))
		return false;
	assert_string_equal(text_in(flow, "from"), "a");
	assert_string_equal(text_in(flow, "to"), "b");
	assert_true(number_in(find_in(nodes, "name", "a"), "sent_per_second") ==
		    number_in(flow, "bytes_per_second"));
	return true;
}

static void rates_show_while_bytes_move_and_totals_stay(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct child *job = child_shell(
		"while [ ! -e %s ]; do head -c 100000 /dev/zero >%s && cat %s >/dev/null; done",
		outside("enough"), at(nodes.a, "1/w"), at(nodes.b, "1/w"));

	assert_eventually(shows_flow(picture_of(nodes.a)));
	write_text(outside("enough"), "");
	assert_exit(job, 0);

	json_t *flow = find_in(json_object_get(picture_of(nodes.a), "traffic"), "transport", "tcp");

	assert_true(number_in(flow, "bytes_per_second") == 0);
	assert_int_equal(number_in(flow, "bytes"), sys_metric(nodes.b, RECEIVED_BY("tcp")));
}

static void a_pipe_gets_plain_pictures(void **state)
{
	struct node *a = node_alone("--host-memory 4M");

	publish_pattern(at(a, "1/w"), MIB, 1);

	const char *text =
		output_of(child_tensorfs("top %s --count 2 --interval 0.1", a->mount), 0);

	assert_contains(text, "[#####               ]  25%");
	assert_contains(text, "Waiters: none\n\nCluster default");
	assert_null(strchr(text, '\033'));
}

static void assert_fits(const char *picture, size_t rows, size_t columns)
{
	size_t row = 1, column = 0;

	for (const char *next = picture + strlen(HOME); strncmp(next, HOME, strlen(HOME)); next++) {
		if (*next == '\033')
			next += strcspn(next, "mK");
		else
			column = *next == '\r' || *next == '\n' ? 0 : column + 1;
		row += *next == '\n';
		assert_in_range(column, 0, columns);
	}
	assert_int_equal(row, rows);
}

static void the_picture_fits_follows_the_cluster_and_leaves_the_terminal_as_it_was(void **state)
{
	struct node *a = node_alone("");
	struct terminal *terminal = start_top(a, 17, 50);

	assert_false(echoes(terminal));
	for (int i = 0; i < 8; i++)
		waiter_start(a, format("1/%s%d", repeated('k', 90), i));
	assert_eventually(strstr(terminal_text(terminal), " of 8"));
	assert_eventually(strstr(strstr(terminal_text(terminal), " of 8"), HOME));
	for (const char *picture = strstr(terminal->shown, HOME); strstr(picture + 1, HOME);
	     picture = strstr(picture + 1, HOME))
		assert_fits(picture, 17, 50);
	fd_write_text(terminal->fd, "q");
	assert_eventually(strstr(terminal_text(terminal), LEAVE));
	assert_exit(terminal->command, 0);
	assert_true(echoes(terminal));
}

static void a_low_window_shows_rows_and_not_only_headings(void **state)
{
	struct node *a = node_alone("");
	struct terminal *terminal = start_top(a, 12, 80);

	waiter_start(a, "1/awaited");
	assert_eventually(strstr(terminal_text(terminal), "1/awaited"));
	fd_write_text(terminal->fd, "q");
	assert_eventually(strstr(terminal_text(terminal), LEAVE));
	assert_exit(terminal->command, 0);
}

static void a_stuck_daemon_is_named_and_does_not_keep_the_user(void **state)
{
	struct node *a = node_alone("");
	struct terminal *terminal = start_top(a, 24, 80);

	node_freeze(a);
	assert_eventually(strstr(terminal_text(terminal), "is the daemon stuck?"));
	child_signal(terminal->command, SIGTERM);
	assert_eventually(strstr(terminal_text(terminal), LEAVE));
	node_thaw(a);
	assert_exit(terminal->command, 0);
}

static void a_daemon_that_dies_ends_it_with_an_error(void **state)
{
	struct node *a = node_alone("");
	struct terminal *terminal = start_top(a, 24, 80);

	node_kill(a);
	assert_eventually(strstr(terminal_text(terminal), LEAVE));
	assert_contains(output_of(terminal->command, 1), "cannot read");
}

static void the_largest_steps_and_the_spill_file_show(void **state)
{
	struct node *a = node_alone(spill_flags("8M"));
	struct tensorfs *fs = client_connect(a);

	put_each(fs, "7", 1, MIB);
	for (int i = 0; i < 39; i++)
		put_each(fs, format("%d", 100 + i), 1, KIB);

	const char *text = shell("\"$TENSORFS_BIN\" top %s --interval 0.1 | tr -s ' '", a->mount);

	assert_contains(text, "\na disk [ ] 0% 8 MiB ");
	assert_contains(text, "Steps: the largest 32 of 40\n");
	assert_contains(text, " EVICTIONS\n7 plain - - 1 MiB ");
	assert_int_equal(number_in(json_object_get(picture_of(a), "other_steps"), "host"), 8 * KIB);
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(rates_show_while_bytes_move_and_totals_stay),
		cmocka_unit_test(a_pipe_gets_plain_pictures),
		cmocka_unit_test(
			the_picture_fits_follows_the_cluster_and_leaves_the_terminal_as_it_was),
		cmocka_unit_test(a_low_window_shows_rows_and_not_only_headings),
		cmocka_unit_test(a_stuck_daemon_is_named_and_does_not_keep_the_user),
		cmocka_unit_test(a_daemon_that_dies_ends_it_with_an_error),
		cmocka_unit_test(the_largest_steps_and_the_spill_file_show),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
