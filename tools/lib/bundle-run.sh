#!/bin/sh
# A bundle's `run`. tools/host_test does the work; see `run --help`.
python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
	echo "run: this needs Python 3.10 or later; set PYTHON to the one that has PyTorch" >&2
	exit 1
fi
share=$(dirname "$(realpath "$0")")/share
PYTHONPATH=$share${PYTHONPATH:+:$PYTHONPATH} exec "$python" -B -m host_test "$@"
