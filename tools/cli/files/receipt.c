#include "tools/cli/files/receipt.h"

#include "tools/cli/output.h"

void tfs_print_receipt(const struct tfs_arguments *arguments, const char *verb, size_t count,
		       uint64_t size)
{
	const char *path = arguments->words[arguments->count - 1];

	if (!arguments->wants_json) {
		tfs_print_line(stdout, TFS_PLAIN, "%s %zu tensor%s (%s) to %s", verb, count,
			       count == 1 ? "" : "s", tfs_size_text(size).text, path);
		return;
	}

	json_t *receipt = json_pack("{s:o, s:I, s:I}", "path", tfs_json_text(path), "tensors",
				    (json_int_t)count, "size", (json_int_t)size);

	tfs_print_json(receipt);
	json_decref(receipt);
}
