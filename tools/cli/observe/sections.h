/* The parts of a report, for people. */
#ifndef TFS_TOOLS_CLI_OBSERVE_SECTIONS_H
#define TFS_TOOLS_CLI_OBSERVE_SECTIONS_H

#include "tools/cli/grid.h"
#include "tools/cli/observe/rows.h"

/* Beside its rows: an empty line, the title and the header. */
#define TFS_SECTION_LINES 3

struct tfs_section {
	const char *title;
	const char *order; /* says which rows are shown, when not all are */
	const char *header;
	void (*add_row)(struct tfs_grid *grid, const json_t *row);
};

/* The last three take the rates of rates.h; a pool has a member "node" as well. */
extern const struct tfs_section tfs_nodes_section, tfs_spilling_nodes_section, tfs_steps_section,
	tfs_waiters_section, tfs_pins_section, tfs_aborted_section, tfs_activity_section,
	tfs_traffic_section, tfs_pools_section;

/* One line. */
void tfs_print_summary(FILE *out, const json_t *report);

/* At most `shown` of the rows, which may be only some of `total`. */
void tfs_print_section(FILE *out, const struct tfs_section *section, const json_t *rows,
		       size_t shown, uint64_t total);

size_t tfs_count_nodes_up(const json_t *report);

#endif
