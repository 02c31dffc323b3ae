lmdb = dependency('lmdb')
jansson = dependency('jansson')
kvstore = static_library('kvstore',
  'cluster_spec.c', 'history.c', 'ledger.c', 'membership.c', 'store.c', 'view.c',
  dependencies: [common_dep, jansson, lmdb],
)
kvstore_dep = declare_dependency(link_with: kvstore, dependencies: [common_dep, jansson, lmdb])
