# shellcheck shell=bash
# Counts what passed, failed and was skipped. Needs base.sh.

# Makes the scratch folder $TALLY, and has the script end with the count, however it ends.
tally_start() {
	TALLY=$(mktemp -d)
	: >"$TALLY/outcomes"
	trap tally_finish EXIT
	exit_on_signals
}

# tally passed|failed|skipped TEXT
tally() {
	printf '%s\t%s\n' "$1" "$2" >>"$TALLY/outcomes"
}

# tally_tap PROGRAM TROUBLE < TAP
#
# Counts each case. TROUBLE is empty, or says how the program ended badly; that, or a broken plan,
# is one more failure unless a failed case explains it.
tally_tap() {
	awk -v program="$1" -v trouble="$2" '
		function note(outcome, text) { printf "%s\t%s: %s\n", outcome, program, text }

		/^1\.\.[0-9]+/ {
			planned += substr($1, 4)
			has_plan = 1
			if (sub(/^1\.\.0 *# *[Ss][Kk][Ii][Pp][^ ]* */, ""))
				reason = $0
		}
		/^Bail out!/ { trouble = $0 }
		/^(not )?ok( |$)/ {
			seen++
			outcome = /^not/ ? "failed" : "passed"
			sub(/^(not )?ok *[0-9]* *(- )?/, "")
			# cmocka 1.1.5 writes a skip as "not ok 1 # SKIP name".
			if (sub(/ *# *[Ss][Kk][Ii][Pp][^ ]* */, ": "))
				outcome = "skipped"
			sub(/^: /, "")
			failures += outcome == "failed"
			reasons_left = outcome == "failed" ? 4 : 0
			note(outcome, $0)
		}
		# Meson shows none of this, and its log does not outlast a run in CI.
		/^#.*(\.c:[0-9]+: |The case |Sanitizer|runtime error| double: )/ && !/Failure!/ {
			if (reasons_left-- > 0) {
				sub(/^# */, "")
				note("why", $0)
			}
		}
		END {
			if (trouble == "exit status 77")
				trouble = ""
			else if (trouble == "" && !has_plan)
				trouble = "it printed no TAP plan"
			if (trouble == "" && seen != planned)
				trouble = "it ran " seen + 0 " of " planned " cases"

			explained = failures && trouble ~ /^exit status/ && seen == planned
			if (trouble != "" && !explained)
				note("failed", trouble)
			else if (!seen)
				note("skipped", reason == "" ? "no reason given" : reason)
		}
	' >>"$TALLY/outcomes"
}

tally_count() {
	grep -c "^$1" "$TALLY/outcomes" || true
}

tally_list() {
	(($(tally_count "$1"))) || return 0
	echo
	sed -n "s/^$1\t/$1: /p" "$TALLY/outcomes"
}

# tally_finish [EXIT_STATUS]
tally_finish() {
	local status=${1:-$?} failed
	if ((status != 0 && $(tally_count failed) == 0)); then
		tally failed "${0##*/} stopped early, with exit status $status"
	fi
	failed=$(tally_count failed)
	tally_list skipped
	tally_list why
	tally_list failed
	echo
	echo "$(tally_count passed) passed, $failed failed, $(tally_count skipped) skipped"
	rm -rf "$TALLY"
	exit $((status ? status : failed > 0))
}
