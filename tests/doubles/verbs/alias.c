/* Empty, and never loaded: linking to it makes the interposer depend on the name libibverbs.so. */
extern const int verbs_double_alias;
