/*
 * All that a system test needs. Such a test sees only what a user sees: the command named by
 * TENSORFS_BIN, its mounts, the ioctls and libtensorfs.
 */
#ifndef TESTS_HARNESS_HARNESS_H
#define TESTS_HARNESS_HARNESS_H

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/harness/case.h"
#include "tests/harness/check.h"
#include "tests/harness/child.h"
#include "tests/harness/client.h"
#include "tests/harness/file.h"
#include "tests/harness/network.h"
#include "tests/harness/node.h"
#include "tests/harness/pattern.h"
#include "tests/harness/sys.h"

#endif
