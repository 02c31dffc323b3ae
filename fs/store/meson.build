store_needs = [rendezvous_dep]
hash_avx2 = static_library('hash_avx2', 'hash_avx2.c',
  c_args: host_machine.cpu_family() == 'x86_64' ? ['-mavx2'] : [],
  dependencies: [base_dep, xxhash],
)
store = static_library('store',
  'allocation.c', 'budget.c', 'chunks.c', 'compaction.c', 'compare.c', 'delta.c', 'demotion.c', 'fetch.c', 'fetch_delta.c',
  'handover.c', 'reclaim.c', 'records.c', 'restore.c', 'retention.c', 'room.c', 'settings.c', 'slice.c', 'slice_cache.c', 'spill.c', 'stage.c',
  'store.c',
  link_with: hash_avx2,
  dependencies: store_needs,
)
store_dep = declare_dependency(link_with: store, dependencies: store_needs)
