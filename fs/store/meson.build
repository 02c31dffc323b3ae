store_needs = [rendezvous_dep]
store = static_library('store',
  'allocation.c', 'budget.c', 'chunks.c', 'compare.c', 'delta.c', 'fetch.c', 'fetch_delta.c',
  'handover.c', 'records.c', 'retention.c', 'settings.c', 'slice.c', 'slice_cache.c', 'stage.c',
  'store.c',
  dependencies: store_needs,
)
store_dep = declare_dependency(link_with: store, dependencies: store_needs)
