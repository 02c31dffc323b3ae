/* A cluster of three, and well-formed things for its nodes to say, from which seeds are made. */
#ifndef TESTS_FUZZ_SAMPLES_H
#define TESTS_FUZZ_SAMPLES_H

#include "cluster/view/view.h"
#include "fs/rendezvous/message.h"

/* Nodes are numbered: the one under test, and its two peers. */
#define SAMPLE_NODES 3
#define SAMPLE_SELF 0
#define SAMPLE_LEAD 1
#define SAMPLE_PEER 2

#define SAMPLE_STEP "1"
#define SAMPLE_KEYS 6

/* Any number gives some node, and some key. The last keys are edges from and to the first node. */
uint64_t sample_incarnation(unsigned node);
const char *sample_key(unsigned key);

/* Finish the view. */
struct tfs_view sample_view(uint64_t number);

struct tfs_meta sample_meta(uint64_t size);

/* Appends it to `out`, with a step, a key and a value of `size` bytes filled in. */
void sample_message(struct tfs_message message, unsigned key, uint64_t size, struct tfs_buf *out);

#endif
