/* What this node can tell of why a key has not come. No one node knows it all. */
#include <fnmatch.h>

#include "common/alloc.h"
#include "fs/observe/nearest.h"
#include "fs/observe/tables.h"

#define HEADER "STEP KEY CLUE PID COMMAND AGE DISTANCE OTHER_STEP DETAIL"
#define DISCARDS_KEPT 256
#define OTHER_STEPS_KEPT 2

/* For all the keys of a question: the loop may spend some tens of milliseconds on it. */
#define EFFORT 20000000
#define EFFORT_PER_STEP 64
#define EFFORT_PER_KEY 16

struct name {
	char step[TENSORFS_STEP_MAX + 1], key[TFS_KEY_MAX + 1];
};

/* A file that was written but never published. */
struct discard {
	struct tfs_slot slot;
	struct name path; /* the table's key, zeroed past its text */
	struct tfs_who who;
	uint64_t generation, at_ms;
	bool was_killed;
	struct tfs_why why;
};

struct clue {
	const char *kind, *detail;
	struct tfs_who who;
	uint64_t age_ms;
	size_t distance;
	const char *other_step;
};

struct search {
	struct tfs_observer *observer;
	struct tfs_columns *table;
	struct name path;
	struct tfs_nearest nearest;
	struct tfs_buf *steps; /* of const char *: those that have keys here, oldest first */
};

static struct tfs_who who_is(pid_t process)
{
	return (struct tfs_who){ process, process, tfs_proc_command(process) };
}

static void discard_destroy(struct tfs_observer *observer, struct discard *discard)
{
	if (discard)
		tfs_table_remove(&observer->discards, &discard->slot);
	free(discard);
}

void tfs_observer_add_discard(struct tfs_observer *observer, const struct tfs_writer_report *writer,
			      bool was_killed, const char *why)
{
	struct discard *discard = tfs_alloc(sizeof(*discard));

	tfs_copy_text(discard->path.step, sizeof(discard->path.step), writer->step);
	tfs_copy_text(discard->path.key, sizeof(discard->path.key), writer->key);
	discard->who = who_is(writer->process);
	discard->generation = writer->generation;
	discard->at_ms = tfs_now_ms();
	discard->was_killed = was_killed;
	tfs_why_set(&discard->why, "%s", why);
	discard_destroy(observer,
			tfs_table_find(&observer->discards, &discard->path, sizeof(discard->path)));
	tfs_table_add(&observer->discards, &discard->slot, &discard->path, sizeof(discard->path));
	if (tfs_table_count(&observer->discards) > DISCARDS_KEPT)
		discard_destroy(observer, tfs_table_first(&observer->discards));
}

void tfs_sys_forget_discards(struct tfs_observer *observer)
{
	tfs_table_for_each (discard, &observer->discards, struct discard)
		discard_destroy(observer, discard);
}

static void tell(struct search *search, struct clue clue)
{
	tfs_cell_text(search->table, search->path.step);
	tfs_cell_text(search->table, search->path.key);
	tfs_cell_text(search->table, clue.kind);
	tfs_cell_who(search->table, &clue.who, clue.who.thread);
	tfs_cell_text(search->table, tfs_seconds_text(clue.age_ms).text);
	tfs_cell_number(search->table, clue.distance);
	tfs_cell_text(search->table, clue.other_step ? clue.other_step : "");
	tfs_cell_text(search->table, clue.detail ? clue.detail : "");
}

/* A waiter has an edge key in its canonical spelling, and a writer in its own. */
static bool is_about(const struct search *search, const char *step, const char *key,
		     uint64_t generation)
{
	struct tfs_edge edge;

	return !strcmp(step, search->path.step) &&
	       generation == tfs_core_step(search->observer->store->core, step)->generation &&
	       !strcmp(tfs_edge_parse(key, &edge, NULL) ? key : edge.canonical, search->path.key);
}

static void look_at_writer(void *search, const struct tfs_writer_report *writer)
{
	if (is_about(search, writer->step, writer->key, writer->generation))
		tell(search, (struct clue){ "writing", .who = who_is(writer->process) });
}

static void look_at_writers(struct search *search)
{
	struct tfs_observer *observer = search->observer;

	tfs_list_for_each (front_end, &observer->front_ends, struct tfs_front_end, link)
		if (front_end->each_writer)
			front_end->each_writer(front_end, look_at_writer, search);
	tfs_table_for_each (discard, &observer->discards, struct discard)
		if (is_about(search, discard->path.step, discard->path.key, discard->generation))
			tell(search, (struct clue){ discard->was_killed ? "killed" : "failed",
						    discard->why.text, discard->who,
						    tfs_now_ms() - discard->at_ms });
}

static void look_at_locks(struct search *search)
{
	const struct tfs_lock *lock =
		tfs_core_find_lock(search->observer->store->core, search->path.step,
				   search->path.key, TFS_LOCK_SHARED);

	if (lock)
		tell(search, (struct clue){ "locking", .who = who_is(lock->pid) });
}

static void look_at_home(struct search *search)
{
	const struct tfs_store *store = search->observer->store;
	uint64_t id = 0;
	enum tfs_presence presence =
		tfs_core_presence(store->core, search->path.step, search->path.key, &id);
	const struct tfs_incarnation *owner =
		tfs_table_find_id(&store->cluster->history.incarnations, id);

	if (presence != TFS_UNHEARD_OF)
		tell(search, (struct clue){ presence == TFS_LOST ? "lost" : "published",
					    owner ? owner->name : NULL });
}

static bool offer_name(void *context, const char *key)
{
	struct tfs_nearest *nearest = context;

	return !strcmp(key, nearest->wanted) || tfs_nearest_offer(nearest, key);
}

static void look_at_other_names(struct search *search)
{
	const struct tfs_near_name *names = search->nearest.names;

	tfs_core_each_homed(search->observer->store->core, search->path.step, offer_name,
			    &search->nearest);
	for (size_t i = 0; i < search->nearest.count; i++)
		tell(search, (struct clue){ "near", names[i].name, .distance = names[i].distance,
					    .other_step = search->path.step });
}

struct rank_search {
	struct search *search;
	int64_t effort;
};

static bool offer_rank(void *context, const char *key)
{
	struct rank_search *ranks = context;

	if (!fnmatch("v*/rank.*.of.*", key, FNM_PATHNAME))
		tell(ranks->search, (struct clue){ "rank", key });
	ranks->effort -= EFFORT_PER_KEY;
	return ranks->effort > 0;
}

/* A state dict's manifest comes with its last rank's part. Each earlier rank has left a key. */
static void look_at_ranks(struct search *search, int64_t effort)
{
	if (!strcmp(search->path.key, "manifest"))
		tfs_core_each_homed(search->observer->store->core, search->path.step, offer_rank,
				    &(struct rank_search){ search, effort });
}

static void look_at_other_steps(struct search *search, int64_t effort)
{
	const char **steps = (const char **)search->steps->data, *key = search->path.key;
	size_t left = search->steps->size / sizeof(*steps), found = 0;
	uint64_t owner;

	for (; left && found < OTHER_STEPS_KEPT && effort > 0; effort -= EFFORT_PER_STEP) {
		const char *step = steps[--left];

		if (strcmp(step, search->path.step) != 0 &&
		    tfs_core_presence(search->observer->store->core, step, key, &owner) ==
			    TFS_PRESENT) {
			tell(search,
			     (struct clue){ "near", key, .distance = 1, .other_step = step });
			found++;
		}
	}
}

static void collect_step(void *context, const struct tfs_step_report *step)
{
	if (step->homed)
		tfs_buf_append(context, &step->name, sizeof(step->name));
}

void tfs_sys_print_clues(struct tfs_observer *observer, char **words, size_t count,
			 struct tfs_buf *out)
{
	struct tfs_buf steps = { 0 };
	struct tfs_columns table;

	tfs_columns_init(&table, HEADER);
	tfs_core_each_step(observer->store->core, collect_step, &steps);
	for (size_t i = 0; i + 1 < count; i += 2) {
		struct search search = { observer, &table, .steps = &steps };
		int64_t effort = EFFORT / (int64_t)count;

		tfs_copy_text(search.path.step, sizeof(search.path.step), words[i]);
		tfs_copy_text(search.path.key, sizeof(search.path.key), words[i + 1]);
		search.nearest = (struct tfs_nearest){ search.path.key, effort };
		look_at_writers(&search);
		look_at_locks(&search);
		look_at_home(&search);
		look_at_ranks(&search, effort);
		look_at_other_names(&search);
		look_at_other_steps(&search, effort);
	}
	tfs_columns_print(&table, out);
	tfs_buf_finish(&steps);
}
