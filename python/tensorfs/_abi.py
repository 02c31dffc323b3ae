"""The numbers of <tensorfs/types.h>, all of which are permanent."""

from tensorfs._core import DTYPES

# Operations.
ALLOC = 1
VIEW = 3
RECV = 4
STAT = 5
UNLINK = 7
ABORT = 8
REMOVE = 9
WAIT = 10
RESERVE = 11
ADD = 13
APPEND = 14
COMPARE_SET = 15
HOLDERS = 16
SYS = 17
STOP = 18
TRIM = 20
SHARE = 21
CONFIGURE = 25
PUT = 64
GET = 65
CLONE = 66

# Flags.
NO_WAIT = 0x1
EXCLUSIVE = 0x2
WAIT_FOR_ROOM = 0x4
EDGE_ONLY = 0x8
CHANGED = 0x10
TIED = 0x20
SKIP_MISSING = 0x800
SKIP_EXISTING = 0x1000
LEASE = 0x2000
MUST_FIT = 0x8000
CONSUME = 0x10000
ALL_OR_NONE = 0x20000
PUT_AS_DEAD = 0x80000000  # the extension's own

# Devices.
AUTO = 0
HOST = 1
FIRST_GPU = 2

# The kinds of range in an index.
SLICE = 0
POSITION = 1
ELLIPSIS = 2
NEW_AXIS = 3

DTYPE_NUMBERS = {name: number for number, (name, _) in enumerate(DTYPES)}
