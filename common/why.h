/* The sentence that goes with an errno. */
#ifndef TFS_COMMON_WHY_H
#define TFS_COMMON_WHY_H

#include <stdarg.h>

#include <tensorfs/types.h>

#include "common/util.h"

/* Safe to print: whatever users wrote, it is one line without control characters. */
struct tfs_why {
	char text[TENSORFS_MESSAGE_MAX];
};

/* An argument may be why->text itself, to add context. `why` may be NULL. */
void tfs_why_set(struct tfs_why *why, const char *format, ...) TFS_PRINTF(2, 3);
void tfs_why_vset(struct tfs_why *why, const char *format, va_list arguments) TFS_PRINTF(2, 0);

/* Sets the sentence, and has the value `err`. */
#define tfs_fail(why, err, ...) (tfs_why_set(why, __VA_ARGS__), (err))

/* Sets the sentence, adds what errno says, and returns -errno. */
int tfs_fail_errno(struct tfs_why *why, const char *format, ...) TFS_PRINTF(2, 3);

/* Returns the length of the character at `text`, or 0 if no valid UTF-8 starts there. */
size_t tfs_utf8_decode(const char *text, uint32_t *code);

/* Copies text, cut to fit, writing controls, invalid UTF-8 and the bytes in `also` as \xNN. */
void tfs_escape(const char *text, const char *also, char *out, size_t capacity);

#endif
