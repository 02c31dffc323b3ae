# shellcheck shell=bash
# The Python environment of the tests and linters. Needs base.sh and build.sh.

# One that $TENSORFS_VENV names is used as it is.
VENV=${TENSORFS_VENV:-$CACHE/venv}

# Compiling every module takes longer than the download, so each is compiled when first imported.
unset PYTHONDONTWRITEBYTECODE

# fill_venv FOLDER REQUIREMENTS_FILE: does nothing if it was last filled from the same file.
fill_venv() {
	! cmp --silent "$2" "$1/filled-from" || return 0
	quietly "$1/bin/pip" install --no-compile --requirement "$2" && cp "$2" "$1/filled-from"
}

# Makes the interpreter, which is all that a build needs.
create_venv() {
	[[ -x $VENV/bin/python ]] || quietly python3 -m venv "$VENV"
}

install_frameworks() {
	[[ -n ${TENSORFS_VENV:-} ]] || fill_venv "$VENV" tests/python/requirements.txt
}

# run_pytest BUILD_FOLDER [PYTEST OPTION]...
run_pytest() {
	TENSORFS_BIN=$1/tools/tensorfs PYTHONPATH=$1/python \
		"$VENV/bin/python" -m pytest -p no:cacheprovider --quiet "${@:2}"
}
