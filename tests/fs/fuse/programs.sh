#!/bin/bash
# usage: programs.sh WRITE READ SCRATCH
#
# Has everyday programs write under WRITE, and prints what they then find under READ, which shows
# the same files. The output says nothing of where that is, so any filesystem must give the same.
set -euo pipefail
export LC_ALL=C.UTF-8 TZ=UTC
umask 022

make_sample() {
	mkdir -p sample/{empty,deep/er/still,'two words',.hidden}
	seq 200000 >sample/numbers
	: >sample/deep/nothing
	printf '#!/bin/sh\necho ran\n' >sample/deep/er/run
	for name in 'a b' '100%' 'a%20b' 'x;y;z' $'line\nbreak' 'тензор' '张量' '🙂' $'\xff' '-rf' .abort; do
		echo "$name" >"sample/two words/$name"
	done
	ln -s ../numbers sample/deep/to-file
	ln -s deep/er sample/to-folder
	ln -s nowhere sample/dangling
	chmod 755 sample/deep/er/run
	chmod 700 sample/.hidden
	chmod 400 sample/deep/nothing
	find sample -exec touch -h -d '2020-02-03 04:05:06.789' {} +
}

# describe FOLDER [MORE FORMAT]
describe() (
	cd "$1"
	find . -mindepth 1 -printf "%y %m %p %l ${2-}\n" | sort
	find . -type f -printf '%s %p\n' -exec sha256sum {} + | sort
)

try_cat_tee_and_cmp() {
	cat sample/numbers sample/numbers >"$write/twice"
	echo one | tee "$write/log" "$write/other"
	echo two | tee -a "$write/log"
	cat "$read/log" "$read/other"
	sha256sum <"$read/twice"
	cmp "$read/twice" <(cat sample/numbers sample/numbers)
	cmp -s "$read/log" "$read/other" || echo they differ
}

try_cp() {
	cp -r sample "$write/plain"
	describe "$read/plain"
	cp -a sample "$write/kept"
	describe "$read/kept" %T@
	cp -a "$read/kept" "$write/again"
	cp -a "$read/again" back
	describe back %T@
	cp sample/deep/er/run "$write/kept/numbers"
	cat "$read/kept/numbers"
	"$read/kept/to-folder/run"
}

try_mv() {
	cp -a sample moving
	mv moving "$write/tree"
	mv "$write/tree/numbers" "$write/tree/empty/"
	mv "$write/tree/dangling" "$write/link"
	mv -n "$write/tree/deep/er/run" "$write/tree/empty/numbers" || true
	mv "$read/tree/deep" "$read/shallow"
	describe "$write"
}

try_dd() {
	for block in 5 0 300 2; do
		dd if=sample/numbers of="$write/holes" bs=4096 skip=$block seek=$block count=1 \
			conv=notrunc status=none
	done
	dd if="$read/holes" of="$write/sparse" bs=4096 conv=sparse,fsync status=none
	cp --sparse=always "$read/holes" "$write/punched"
	truncate -s 3M "$write/holes"
	fallocate -l 100000 "$write/reserved"
	sha256sum <"$read/holes"
	sha256sum <"$read/reserved"
	cmp "$read/sparse" "$read/punched"
	describe "$read"
}

try_find_du_and_df() {
	cp -a sample "$write/tree"
	(
		cd "$read"
		find . -empty | sort
		find -L . -name run | sort
		find . -type f -printf '%i\n' | sort | uniq -d
		du -cb tree/numbers tree/'two words'/*
		du --inodes -s tree
		test "$(du -sk tree | cut -f1)" -ge 1258
		test "$(df --output=avail tree/deep | tail -1)" -gt 0
	)
}

try_tar() {
	tar -C sample -cf - . | tar -C "$write" -xf -
	describe "$read" %T@
	tar -C sample -cf - . | tar -C "$write" -xf -
	tar -C "$read" --sort=name -cf - deep to-folder 'two words' | sha256sum
}

try_rsync() {
	rsync -a sample "$write"
	describe "$read" %T@
	cp -a sample changed
	rm -r changed/deep/er
	echo more >>changed/numbers
	rsync -a --delete --no-whole-file changed/ "$write/sample"
	rsync -ai --checksum --omit-dir-times changed/ "$read/sample"
	echo yet more >>changed/numbers
	rsync -a --inplace changed/ "$write/sample"
	rsync -a "$read/sample" fetched
	describe fetched
}

try_rm() {
	cp -a sample "$write/tree"
	rmdir "$read/tree/deep" 2>/dev/null || echo not empty
	rm -rf "$read/tree/deep" "$read/tree/to-folder"
	describe "$write"
	rm -rf "$read/tree"
	ls -A "$write"
}

try_mktemp() {
	file=$(mktemp -p "$write")
	folder=$(mktemp -d -p "$write")
	echo kept >"$file"
	cat "$read/${file##*/}"
	stat -c '%F %a' "$read/${file##*/}" "$read/${folder##*/}"
}

try_sed() {
	mkdir -p "$write/a/b"
	install -m 640 sample/numbers "$write/a/b/numbers"
	ln -s a/b/numbers "$write/link"
	sed -i s/1/one/ "$read/a/b/numbers"
	sed -i.old --follow-symlinks s/2/two/ "$write/link"
	sha256sum <"$read/link"
	describe "$read"
}

cd "$3"
make_sample

# Once directly in a new folder, which in a mount is a step, and once further down.
for depth in '' /sub/folder; do
	for trial in $(compgen -A function try_); do
		echo "== $trial$depth"
		place=$trial${depth:+-deep}$depth
		write=$1/$place read=$2/$place
		mkdir -p "$write"
		rm -rf back changed fetched
		"$trial"
	done
done
