# libcurl is loaded at run time.
curl_headers = dependency('libcurl').partial_dependency(compile_args: true, includes: true)
crypto = dependency('libcrypto')
lmdb = dependency('lmdb')

kvstore_needs = [common_dep, crypto, curl_headers, jansson, lmdb]
kvstore = static_library('kvstore',
  'db.c', 'db_check.c', 'libcurl.c',
  'etcd/address.c', 'etcd/client.c', 'etcd/http.c', 'etcd/json.c', 'etcd/keys.c',
  dependencies: kvstore_needs,
)
kvstore_dep = declare_dependency(link_with: kvstore, dependencies: kvstore_needs)
