# shellcheck shell=bash
# What every script needs. The files here are sourced from the repository's root.

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# A script's help is the comment at its top.
print_help() {
	sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$1"
}

# Runs a command and shows its output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1) && return
	printf '%s\n' "$output" >&2
	return 1
}

# Makes signals run the EXIT trap, and keeps the usual exit status for each.
exit_on_signals() {
	trap 'exit 129' HUP
	trap 'exit 130' INT
	trap 'exit 141' PIPE
	trap 'exit 143' TERM
}

has_gpu_driver() {
	[[ -e /dev/nvidiactl ]] || nvidia-smi -L >/dev/null 2>&1
}
