# shellcheck shell=bash
# Work that goes on beside the foreground. Needs base.sh and tally.sh.

declare -A JOBS=()

# start_job NAME COMMAND...: it takes only processor time that the foreground leaves.
start_job() {
	# A process group of its own, so that stop_jobs reaches all that it starts.
	set -m
	(
		renice -n 15 -p "$BASHPID" >/dev/null || true
		"${@:2}"
	) </dev/null >"$TALLY/$1.log" 2>&1 &
	set +m
	JOBS[$1]=$!
}

# await_job NAME: shows what it printed, and has its exit status.
await_job() {
	local status=0
	wait "${JOBS[$1]}" || status=$?
	unset "JOBS[$1]"
	cat "$TALLY/$1.log"
	return "$status"
}

stop_jobs() {
	local job
	for job in "${JOBS[@]}"; do
		kill -- "-$job" 2>/dev/null || true
	done
}
