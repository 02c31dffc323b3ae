/* What load and save print once they have succeeded. */
#ifndef TFS_TOOLS_CLI_FILES_RECEIPT_H
#define TFS_TOOLS_CLI_FILES_RECEIPT_H

#include "tools/cli/commands.h"

/* The command's last word is where the tensors went. */
void tfs_print_receipt(const struct tfs_arguments *arguments, const char *verb, size_t count,
		       uint64_t size);

#endif
