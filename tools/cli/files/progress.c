#include "tools/cli/files/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/cli/output.h"

#define REDRAW_MS 100
#define BAR "########################"
#define BAR_WIDTH ((int)sizeof(BAR) - 1)
#define WIPE_LINE "\r\033[K"

/* A line that wrapped could not be drawn over. */
static int usable_width(void)
{
	struct winsize window;

	return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) || !window.ws_col ? 79 : window.ws_col - 1;
}

static void draw(struct tfs_progress *progress, uint64_t now_ms)
{
	double share = progress->total ? (double)progress->done / (double)progress->total : 1;
	double seconds = (double)tfs_max(now_ms - progress->started_ms, 1) / 1000;
	char line[256];

	snprintf(line, sizeof(line), "%s [%-*.*s] %3d%% of %s, %s/s", progress->activity, BAR_WIDTH,
		 (int)(share * BAR_WIDTH), BAR, (int)(share * 100),
		 tfs_size_text(progress->total).text,
		 tfs_size_text((uint64_t)((double)progress->done / seconds)).text);
	fprintf(stderr, WIPE_LINE "%.*s", usable_width(), line);
	progress->drawn_ms = now_ms;
}

void tfs_progress_init(struct tfs_progress *progress, const char *activity, uint64_t total)
{
	*progress = (struct tfs_progress){ .activity = activity,
					   .total = total,
					   .started_ms = tfs_now_ms(),
					   .is_shown = tfs_is_terminal(stderr) };
	tfs_progress_add(progress, 0);
}

void tfs_progress_add(struct tfs_progress *progress, uint64_t bytes)
{
	uint64_t now_ms = tfs_now_ms();

	progress->done += bytes;
	if (progress->is_shown && (now_ms - progress->drawn_ms >= REDRAW_MS ||
				   (bytes && progress->done == progress->total)))
		draw(progress, now_ms);
}

void tfs_progress_finish(struct tfs_progress *progress)
{
	if (progress->is_shown)
		fputs(WIPE_LINE, stderr);
	progress->is_shown = false;
}
