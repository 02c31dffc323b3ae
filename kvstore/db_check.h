/* Finds out whether an LMDB environment is whole, before the daemon relies on it. */
#ifndef TFS_KVSTORE_DB_CHECK_H
#define TFS_KVSTORE_DB_CHECK_H

/*
 * Reads every page that is in use, and blocks. Nobody may be writing. Gives 0, a positive errno if
 * the check could not be made, or else the negative code of LMDB that says what is wrong.
 */
int tfs_db_check(const char *folder);

#endif
