subdir('etcd')

# libcurl is loaded at run time.
curl_headers = dependency('libcurl', version: '>= 7.68').partial_dependency(
  compile_args: true, includes: true)
lmdb = dependency('lmdb')
jansson = dependency('jansson')
kvstore = static_library('kvstore',
  'board.c', 'board_folder.c', 'board_http.c', 'notice.c', 'quorum.c',
  'cluster_spec.c', 'history.c', 'host.c', 'ledger.c', 'membership.c', 'store.c', 'topology.c', 'view.c',
  'libcurl.c', etcd_sources,
  dependencies: [common_dep, crypto, curl_headers, dl, jansson, lmdb],
)
kvstore_dep = declare_dependency(link_with: kvstore, dependencies: [common_dep, jansson, lmdb])
