#include "tools/cli/files/overlap.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/util.h"
#include "tools/cli/commands.h"

#define HELPERS_MAX 31
#define QUESTIONS_PER_HELPER 16

struct questions {
	size_t count;
	atomic_size_t next;
	tfs_question_fn *ask;
	void *context;
};

static void *take_questions(void *argument)
{
	struct questions *questions = argument;
	size_t index;

	while ((index = atomic_fetch_add(&questions->next, 1)) < questions->count) {
		questions->ask(questions->context, index);
		if (index % QUESTIONS_PER_HELPER == 0)
			tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);
	}
	return NULL;
}

/* A thread that cannot be started only makes it slower. */
void tfs_overlap(size_t count, tfs_question_fn *ask, void *context)
{
	struct questions questions = { count, 0, ask, context };
	size_t wanted = tfs_min(count / QUESTIONS_PER_HELPER, HELPERS_MAX), started = 0;
	pthread_t helpers[HELPERS_MAX];

	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);
	while (started < wanted &&
	       !pthread_create(&helpers[started], NULL, take_questions, &questions))
		started++;
	take_questions(&questions);
	while (started)
		pthread_join(helpers[--started], NULL);
	tfs_command_set_deadline(0);
}
