#include <string.h>

#include "tools/cli/observe/checks.h"
#include "tools/cli/output.h"

void tfs_find(struct tfs_checking *checking, enum tfs_verdict verdict, const char *mend,
	      const char *format, ...)
{
	static const char *const names[] = { "ok", "absent", "warning", "failure" };
	struct tfs_why finding;
	va_list arguments;

	va_start(arguments, format);
	tfs_why_vset(&finding, format, arguments);
	va_end(arguments);
	json_array_append_new(checking->findings,
			      json_pack("{ss ss so so}", "check", checking->check, "verdict",
					names[verdict], "finding", tfs_json_text(finding.text),
					"mend", tfs_json_text(mend)));
}

void tfs_find_why(struct tfs_checking *checking, enum tfs_verdict verdict, const char *mend,
		  const struct tfs_why *why)
{
	const char *end = strstr(why->text, "; ");

	tfs_find(checking, verdict, end ? end + 2 : mend, "%.*s",
		 (int)(end ? (size_t)(end - why->text) : strlen(why->text)), why->text);
}
