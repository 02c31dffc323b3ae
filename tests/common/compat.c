/* What stands in for calls that glibc 2.28 lacks. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/compat.h"
#include "tests/fixtures/unit.h"

static void only_errnos_have_names(void **state)
{
	assert_string_equal(tfs_errno_name(EPERM), "EPERM");
	assert_string_equal(tfs_errno_name(ENOTSUP), "EOPNOTSUPP");
	assert_string_equal(tfs_errno_name(EHWPOISON), "EHWPOISON");
	assert_null(tfs_errno_name(EHWPOISON + 1));
	assert_null(tfs_errno_name(-EPERM));
	assert_null(tfs_errno_name(0));
}

static void descriptors_close_from_the_first_on(void **state)
{
	int kept = fcntl(STDERR_FILENO, F_DUPFD, 100);

	for (int fd = kept + 1; fd < kept + 200; fd += 2)
		assert_int_equal(dup2(kept, fd), fd);
	tfs_close_from(kept + 1);
	for (int fd = kept + 1; fd < kept + 200; fd++)
		assert_int_equal(fcntl(fd, F_GETFD), -1);
	assert_int_equal(close(kept), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_errnos_have_names),
		cmocka_unit_test(descriptors_close_from_the_first_on),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
