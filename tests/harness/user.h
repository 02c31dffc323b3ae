/* Who the case is, and who may look at it, for the rest of the case. */
#ifndef TESTS_HARNESS_USER_H
#define TESTS_HARNESS_USER_H

#include <sys/types.h>

#define ORDINARY_USER 65534

void change_user(uid_t user, gid_t group, gid_t further_group);

/* Skips the case unless such a user can mount. Call it before starting any node. */
void become_ordinary_user(void);

/* Lets daemons see which system call this process is in, even under Yama. Forks are not covered. */
void invite_inspection(void);

#endif
