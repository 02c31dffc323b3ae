lmdb = dependency('lmdb')
kvstore = static_library('kvstore',
  'history.c', 'ledger.c', 'membership.c', 'store.c', 'view.c',
  dependencies: [common_dep, lmdb],
)
kvstore_dep = declare_dependency(link_with: kvstore, dependencies: [common_dep, lmdb])
