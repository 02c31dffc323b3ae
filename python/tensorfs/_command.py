"""The `tensorfs` program that was built with this package."""

import errno
import os
import signal
import sys
from pathlib import Path

from tensorfs import _core, _errors


def executable() -> str:
    """The program's path. Raises UnsupportedError if the package was built as the client alone."""
    # The build's other products lie beside the extension, also in an editable install.
    folder = Path(_core.__file__).absolute().parent
    program, missing = folder / "tensorfs", folder / "missing.txt"
    if program.exists():
        return str(program)
    if not missing.exists():
        raise _errors.make(errno.ENOTSUP, f"{program} is missing; install or build tensorfs again")
    rows = (line.split() for line in missing.read_text().splitlines())
    libraries, debian, rhel = zip(*rows, strict=True)
    raise _errors.make(
        errno.ENOTSUP,
        "this tensorfs is the client alone and cannot run a node, since it was built without the"
        f" headers of {', '.join(libraries)}; install the manylinux wheel instead, or run"
        f" `apt-get install pkg-config {' '.join(debian)}`"
        f" or `dnf install pkgconf {' '.join(rhel)}`"
        " and repeat `pip install` with --force-reinstall --no-cache-dir",
    )


def main() -> None:
    """The console script, which becomes the program."""
    # Python ignores these two from its start, and an ignored signal stays ignored across exec.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    # Some of the benchmark's cases run in Python, and this one is known to have the package.
    if sys.argv[1:2] == ["bench"] and not os.environ.get("PYTHON"):
        os.environ["PYTHON"] = sys.executable
    try:
        program = executable()
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"tensorfs: {error.strerror}")
