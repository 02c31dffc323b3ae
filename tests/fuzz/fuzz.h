/*
 * What every fuzz target shares. A target defines the first two functions. With TENSORFS_FUZZ_SEEDS
 * set, it writes its seeds to that folder before libFuzzer starts.
 */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/buf.h"

void fuzz_one(struct tfs_bytes input);
void fuzz_make_seeds(void);

/* Aborts, whatever NDEBUG says. */
#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

void seed_save(struct tfs_buf *seed); /* and empties it */
void seed_save_text(const char *text);

/*
 * A script is a run of acts, each a byte for its kind and then its arguments. A mark separates
 * them, not a length, so that a mutation of one leaves the others whole.
 */
void script_begin_act(struct tfs_buf *script, uint8_t kind);

/* Each act's arguments are in an allocation of their own, so that reading past them shows. */
void script_play(struct tfs_bytes script, void (*act)(uint8_t kind, struct tfs_reader *arguments));

/* Takes all that is left. Free the text. */
struct tfs_bytes take_rest(struct tfs_reader *reader);
char *text_of(struct tfs_bytes bytes);

bool same_bytes(const struct tfs_buf *one, const struct tfs_buf *other);

#endif
