/*
 * Reads as much of Python's literal syntax as an .npy header needs. As with any tfs_reader, a
 * mistake sets `failed`, and the caller checks once. Each function skips leading white space.
 */
#ifndef TFS_TENSOR_FORMATS_LITERAL_H
#define TFS_TENSOR_FORMATS_LITERAL_H

#include "common/buf.h"
#include "common/text.h"

/* Takes `token` if it comes next. */
bool tfs_literal_accept(struct tfs_reader *reader, const char *token);
void tfs_literal_expect(struct tfs_reader *reader, const char *token);
void tfs_literal_expect_end(struct tfs_reader *reader);

/* Before each item of a dict, list or tuple: false once `closer` has been taken, or on failure. */
bool tfs_literal_has_item(struct tfs_reader *reader, size_t index, const char *closer);

struct tfs_word tfs_literal_string(struct tfs_reader *reader); /* cut to fit; no escapes */
uint64_t tfs_literal_number(struct tfs_reader *reader);	       /* saturates */
bool tfs_literal_bool(struct tfs_reader *reader);

#endif
