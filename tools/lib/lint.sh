# shellcheck shell=bash
# The linters. Each lint_* prints only its complaints. Needs base.sh, build.sh and python.sh.

PYTHON_LINTERS=(ruff==0.17.5 mypy==2.4.1)

# Files that are not committed yet count too. A copy without git has only its build folders extra.
all_files() {
	local file
	{
		git ls-files --cached --others --exclude-standard 2>/dev/null ||
			find . \( -path './build*' -o -path ./dist -o -name .git \) -prune \
				-o -printf '%P\n'
	} | while IFS= read -r file; do
		[[ ! -f $file ]] || echo "$file"
	done
}

files_matching() {
	all_files | grep -E "$1" || true
}

# for_files COMMAND... < FILES
for_files() {
	xargs --no-run-if-empty --delimiter '\n' "$@"
}

shell_files() {
	all_files | for_files awk '
		FILENAME ~ /\.sh$/ || /^#!.*[\/ ](ba)?sh$/ { print FILENAME }
		{ nextfile }'
}

lint_format() {
	files_matching '\.(c|h|cu)$' | for_files clang-format --dry-run --Werror
}

lint_shell() {
	shell_files | for_files shellcheck --external-sources
}

# lint_tidy BUILD_FOLDER: covers all that the build compiles, and the headers that it includes.
lint_tidy() {
	jq --raw-output '.[] | select(.file | test("^(\\.\\.)?/.*\\.c$"))
		| if .file | startswith("/") then .file else "\(.directory)/\(.file)" end' \
		"$1/compile_commands.json" | sort -u |
		for_files --max-procs "$(nproc)" --max-args 4 clang-tidy --quiet -p "$1" 2>&1 |
		sed '/ generated\.$/d'
}

python_files() {
	files_matching '\.pyi?$'
}

install_python_linters() {
	quietly python3 -m venv "$CACHE/linters" &&
		quietly "$CACHE/linters/bin/pip" install "${PYTHON_LINTERS[@]}"
}

lint_ruff() {
	python_files | for_files "$CACHE/linters/bin/ruff" check --quiet --no-cache &&
		python_files | for_files "$CACHE/linters/bin/ruff" format --check --quiet --no-cache
}

# Tests need no annotations.
lint_mypy() {
	python_files | sed '/^tests\//d' | quietly for_files "$CACHE/linters/bin/mypy" --strict \
		--cache-dir "$CACHE/mypy" --python-executable "$VENV/bin/python"
}
