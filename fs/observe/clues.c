/* What this node can tell of why a key has not come. No one node knows it all. */
#include "fs/fuse/draft.h"
#include "fs/observe/nearest.h"
#include "fs/observe/tables.h"

#define HEADER "STEP KEY CLUE PID COMMAND AGE DISTANCE OTHER_STEP DETAIL"
#define DISCARDS_KEPT 256
#define OTHER_STEPS_KEPT 2

/* For all the keys of a question: the loop may spend some tens of milliseconds on it. */
#define EFFORT 20000000
#define EFFORT_PER_STEP 64

/* A file that was written but never published. */
struct discard {
	struct tfs_slot slot;
	struct tfs_path path; /* the table's key, zeroed past its text */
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
	struct tfs_mount *mount;
	struct tfs_columns *table;
	struct tfs_path path;
	struct tfs_nearest nearest;
	struct tfs_buf *steps; /* of const char *: those that have keys here, oldest first */
};

static struct tfs_who author_of(const struct tfs_draft *draft)
{
	pid_t process = tfs_draft_author(draft);

	return (struct tfs_who){ process, process, tfs_caller_command(process) };
}

static void discard_destroy(struct tfs_mount *mount, struct discard *discard)
{
	if (discard)
		tfs_table_remove(&mount->discards, &discard->slot);
	free(discard);
}

void tfs_sys_note_discard(const struct tfs_draft *draft, const char *why)
{
	struct tfs_mount *mount = draft->mount;
	struct discard *discard = tfs_alloc(sizeof(*discard));

	tfs_path_of(draft->inode, &discard->path);
	discard->who = author_of(draft);
	discard->generation = draft->generation;
	discard->at_ms = tfs_now_ms();
	/* Its other causes, the step's removal or abort, leave nobody waiting to be told. */
	discard->was_killed = draft->err == -ECANCELED;
	tfs_why_set(&discard->why, "%s", why);
	discard_destroy(mount,
			tfs_table_find(&mount->discards, &discard->path, sizeof(discard->path)));
	tfs_table_add(&mount->discards, &discard->slot, &discard->path, sizeof(discard->path));
	if (tfs_table_count(&mount->discards) > DISCARDS_KEPT)
		discard_destroy(mount, tfs_table_first(&mount->discards));
}

void tfs_sys_forget_discards(struct tfs_mount *mount)
{
	tfs_table_for_each (discard, &mount->discards, struct discard)
		discard_destroy(mount, discard);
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
static bool is_about(const struct search *search, const char *step, const char *key)
{
	struct tfs_edge edge;

	return !strcmp(step, search->path.step) &&
	       !strcmp(tfs_edge_parse(key, &edge, NULL) ? key : edge.canonical, search->path.key);
}

static void look_at_writers(struct search *search)
{
	struct tfs_mount *mount = search->mount;
	uint64_t generation = tfs_core_step(mount->core, search->path.step)->generation;

	tfs_list_for_each (draft, &mount->drafts, struct tfs_draft, link)
		if (!draft->is_unlinked && !draft->err && draft->generation == generation &&
		    is_about(search, draft->inode->step, draft->inode->key))
			tell(search, (struct clue){ "writing", .who = author_of(draft) });
	tfs_table_for_each (discard, &mount->discards, struct discard)
		if (discard->generation == generation &&
		    is_about(search, discard->path.step, discard->path.key))
			tell(search, (struct clue){ discard->was_killed ? "killed" : "failed",
						    discard->why.text, discard->who,
						    tfs_now_ms() - discard->at_ms });
}

static void look_at_home(struct search *search)
{
	const struct tfs_node *node = search->mount->node;
	uint64_t id = 0;
	enum tfs_presence presence =
		tfs_core_presence(node->core, search->path.step, search->path.key, &id);
	const struct tfs_incarnation *owner = tfs_table_find_id(&node->history.incarnations, id);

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

	tfs_core_each_homed(search->mount->core, search->path.step, offer_name, &search->nearest);
	for (size_t i = 0; i < search->nearest.count; i++)
		tell(search, (struct clue){ "near", names[i].name, .distance = names[i].distance,
					    .other_step = search->path.step });
}

static void look_at_other_steps(struct search *search, int64_t effort)
{
	const char **steps = (const char **)search->steps->data, *key = search->path.key;
	size_t left = search->steps->size / sizeof(*steps), found = 0;
	uint64_t owner;

	for (; left && found < OTHER_STEPS_KEPT && effort > 0; effort -= EFFORT_PER_STEP) {
		const char *step = steps[--left];

		if (strcmp(step, search->path.step) != 0 &&
		    tfs_core_presence(search->mount->core, step, key, &owner) == TFS_PRESENT) {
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

void tfs_sys_print_clues(struct tfs_mount *mount, char **words, size_t count, struct tfs_buf *out)
{
	struct tfs_buf steps = { 0 };
	struct tfs_columns table;

	tfs_columns_init(&table, HEADER);
	tfs_core_each_step(mount->core, collect_step, &steps);
	for (size_t i = 0; i + 1 < count; i += 2) {
		struct search search = { mount, &table, .steps = &steps };
		int64_t effort = EFFORT / (int64_t)count;

		tfs_copy_text(search.path.step, sizeof(search.path.step), words[i]);
		tfs_copy_text(search.path.key, sizeof(search.path.key), words[i + 1]);
		search.nearest = (struct tfs_nearest){ search.path.key, effort };
		look_at_writers(&search);
		look_at_home(&search);
		look_at_other_names(&search);
		look_at_other_steps(&search, effort);
	}
	tfs_columns_print(&table, out);
	tfs_buf_finish(&steps);
}
