harness_sources = files(
  'case.c',
  'check.c',
  'child.c',
  'client.c',
  'descendants.c',
  'etcd.c',
  'file.c',
  'hosts.c',
  'load.c',
  'http_store.c',
  'network.c',
  'node.c',
  'pattern.c',
  'sweep.c',
  'sys.c',
  'user.c',
)
if have_cuda
  harness_sources += files('gpu.c')
endif

harness_needs = [cmocka, dl, libtensorfs_dep, threads]
harness_dep = declare_dependency(
  link_with: static_library('harness', harness_sources,
    include_directories: includes,
    dependencies: harness_needs + cuda_headers,
  ),
  include_directories: includes,
  dependencies: harness_needs,
)
