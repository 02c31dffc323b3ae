#include "tests/harness/user.h"

#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>

#include "tests/harness/harness.h"

enum {
	FUSE_MAJOR = 10,
	FUSE_MINOR = 229
};

void change_user(uid_t user, gid_t group, gid_t further_group)
{
	must(setgroups(1, &further_group));
	must(setresgid(group, group, group));
	must(setresuid(user, user, user));
	must(prctl(PR_SET_DUMPABLE, 1));
}

/* Some hosts keep /dev/fuse for root. This gives the case, and nobody else, the usual mode. */
static void use_own_fuse_device(void)
{
	if (unshare(CLONE_NEWNS) != 0)
		skip_because("no mount namespace can be made: %s", strerror(errno));
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	must(mkdir(outside("dev"), 0755));
	must(mount("tmpfs", outside("dev"), "tmpfs", 0, NULL));
	if (mknod(outside("dev/fuse"), S_IFCHR, makedev(FUSE_MAJOR, FUSE_MINOR)) != 0)
		skip_because("no device node can be made: %s", strerror(errno));
	must(chmod(outside("dev/fuse"), 0666));
	must(mount(outside("dev/fuse"), "/dev/fuse", NULL, MS_BIND, NULL));
}

void become_ordinary_user(void)
{
	if (geteuid() == 0) {
		if (!getpwuid(ORDINARY_USER))
			skip_because("there is no user %d", ORDINARY_USER);
		use_own_fuse_device();
		must(chown(case_folder(), ORDINARY_USER, ORDINARY_USER));
		change_user(ORDINARY_USER, ORDINARY_USER, ORDINARY_USER);
	}
	if (child_wait(child_shell("test -x \"$TENSORFS_BIN\"")) != 0)
		skip_because("an ordinary user cannot reach TENSORFS_BIN");
	if (child_wait(child_shell("test -u \"$(command -v fusermount3)\"")) != 0)
		skip_because("fusermount3 is missing or not set-user-id");
}

/* It fails only where there is no Yama to ask. */
void invite_inspection(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}
