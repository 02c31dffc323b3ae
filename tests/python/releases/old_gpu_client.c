/*
 * Built against release 0.1.0. For each line of input, "view KEY" checks that the key is on a GPU
 * and prints its first and last byte, and anything else releases that view.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensorfs/tensorfs.h>

static int byte_at(const struct tensorfs_tensor *tensor, uint64_t offset)
{
	int (*read)(int, void *, const void *, size_t) =
		dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuda_double_read");
	unsigned char byte;

	return read(0, &byte, (char *)tensor->data + offset, 1) ? -1 : byte;
}

int main(int argc, char **argv)
{
	struct tensorfs_tensor view = { 0 };
	struct tensorfs *fs;
	char line[64], key[64];
	int err = tensorfs_connect(argv[1], &fs);

	while (!err && fgets(line, sizeof(line), stdin)) {
		if (sscanf(line, "view %63s", key) != 1)
			err = tensorfs_release(fs, NULL, &view);
		else if (!(err = tensorfs_view(fs, "1", key, NULL, &view)))
			printf("%d %d", byte_at(&view, 0), byte_at(&view, view.desc.size - 1));
		puts(err ? tensorfs_error() : "");
		fflush(stdout);
	}
	_Exit(err ? EXIT_FAILURE : EXIT_SUCCESS);
}
