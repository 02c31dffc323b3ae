#!/usr/bin/env bash
# Usage: run                    the gpu suite, then the benchmark on cuda:0
#        run tests              the gpu suite, against this host's NVIDIA driver
#        run bench [OPTION]...  tensorfs bench; `run bench --help` has its options
#
# The host needs /dev/fuse, and fusermount3 unless you are root.
set -euo pipefail
bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tools/lib/base.sh
source "$bundle/share/base.sh"
# shellcheck source=tools/lib/tally.sh
source "$bundle/share/tally.sh"
export PATH=$PATH:$bundle/bin

# run_test NAME TIMEOUT WORD...: a line of gpu-suite.tsv, which tools/bundle wrote.
run_test() {
	local words=("${@:3}") status=0 trouble=
	echo "# $1"
	timeout --foreground --kill-after 10 "$2" env TENSORFS_BIN="$bundle/bin/tensorfs" \
		TENSORFS_TEST_GPU=real "${words[@]//@BUNDLE@/"$bundle"}" </dev/null |
		tee "$TALLY/output" || status=$?
	((status == 0)) || trouble="exit status $status"
	((status != 124)) || trouble=timeout
	tally_tap "$1" "$trouble" <"$TALLY/output"
}

run_suite() {
	local fields
	while IFS=$'\t' read -r -a fields; do
		run_test "${fields[@]}"
	done <"$bundle/share/gpu-suite.tsv"
}

case "${1-}" in
"" | tests)
	tally_start
	if ! has_gpu_driver; then
		tally skipped "the gpu suite: this machine has no NVIDIA driver"
		exit
	fi
	run_suite
	(($#)) || "$bundle/bin/tensorfs" bench --device cuda:0 || tally failed "the benchmark"
	;;
bench) exec "$bundle/bin/tensorfs" "$@" ;;
-h | --help) print_help "${BASH_SOURCE[0]}" ;;
*) die "'$1' is not a command; see run --help" ;;
esac
