/*
 * What all the processes of a test hold of each board: memory and contexts. A claim is a lock on a
 * range of one file, so the kernel gives it back however its process ends.
 */
#ifndef TFS_DOUBLES_CUDA_LEDGER_H
#define TFS_DOUBLES_CUDA_LEDGER_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

struct claim;

/* `place` names the memory in every process, so that an import of it takes no more. */
CUresult ledger_allocate(int board, uint64_t size, uint64_t *place, struct claim **claim);
struct claim *ledger_share(uint64_t place, uint64_t size);
uint64_t ledger_used_bytes(int board);

/* False if a context of another process rules it out. */
bool ledger_add_context(int board, bool is_exclusive, struct claim **claim);

void ledger_release(struct claim *claim); /* takes NULL */

#endif
