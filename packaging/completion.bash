# shellcheck shell=bash
# Bash completion for tensorfs. It asks the command's own --help, so it knows every option.

# _tensorfs_offer WORD < CANDIDATES
_tensorfs_offer() {
	local candidate
	while IFS= read -r candidate; do
		[[ $candidate != "$1"* ]] || COMPREPLY+=("$candidate")
	done
}

# _tensorfs_options PROGRAM COMMAND: each long option, and the name of its value if it has one.
_tensorfs_options() {
	"$1" "$2" --help 2>/dev/null |
		sed -En 's/^  (-[a-zA-Z], )?(--[a-z][a-z0-9-]*)( [^ ]*[A-Z|][^ ]*)?.*/\2\3/p'
}

# _tensorfs_value NAME WORD: where nothing is offered, bash falls back on paths.
_tensorfs_value() {
	case $1 in
	FILE | PATH) ;;
	DIR) compopt +o default -o dirnames 2>/dev/null ;;
	*)
		compopt +o default 2>/dev/null
		_tensorfs_offer "$2" < <(tr '|' '\n' <<<"$1" | grep -x '[a-z0-9]*')
		;;
	esac
}

# _tensorfs_tables PROGRAM WORD: those of the node that `tensorfs sys` was given, or the default.
_tensorfs_tables() {
	local node=()
	((COMP_CWORD == 2)) || node=("${COMP_WORDS[2]/#\~\//$HOME/}")
	_tensorfs_offer "$2" < <(timeout 2 "$1" sys "${node[@]}" 2>/dev/null)
}

_tensorfs() {
	local program=${1/#\~\//$HOME/} word=$2 previous=$3 options value
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		compopt +o default 2>/dev/null
		_tensorfs_offer "$word" < <(
			"$program" --help 2>/dev/null | sed -En '/--help/q; s/^  ([a-z]+) .*/\1/p'
			printf '%s\n' --help --version
		)
		return 0
	fi
	options=$(_tensorfs_options "$program" "${COMP_WORDS[1]}")
	value=$(awk -v option="$previous" '$1 == option { print $2 }' <<<"$options")
	if [[ -n $value ]]; then
		_tensorfs_value "$value" "$word"
	elif [[ $word == -* ]]; then
		_tensorfs_offer "$word" < <(cut -d ' ' -f 1 <<<"$options"$'\n--help' | sort -u)
	elif [[ ${COMP_WORDS[1]} == sys ]]; then
		_tensorfs_tables "$program" "$word"
	fi
	return 0
}

complete -o default -F _tensorfs tensorfs
