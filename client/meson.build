# Only at this level does GCC 12 vectorise a loop of unknown length.
reducers = static_library('reducers', 'group/reduce.c',
  c_args: ['-O3', '-fno-trapping-math'],
  dependencies: base_dep,
  gnu_symbol_visibility: 'hidden',
)

client_sources = files(
  'admin.c', 'atomic.c', 'batch.c', 'calls.c', 'connection.c', 'devices.c', 'entries.c',
  'lookup.c', 'move.c', 'move_socket.c', 'question.c', 'queue.c', 'release.c', 'release_gpu.c',
  'request.c', 'session.c', 'shard.c', 'share.c', 'thread.c', 'windows.c',
  'group/collectives.c', 'group/group.c', 'group/nccl.c', 'group/round.c',
)
client_deps = declare_dependency(link_with: reducers, dependencies: gpu_mapping_dep)

if is_wheel
  # The extension and the program each have the library linked in.
  libtensorfs = static_library('tensorfs', client_sources,
    dependencies: client_deps,
    gnu_symbol_visibility: 'hidden',
  )
  libtensorfs_dep = declare_dependency(link_with: libtensorfs)
  subdir_done()
endif

libtensorfs = shared_library('tensorfs', client_sources,
  dependencies: client_deps,
  gnu_symbol_visibility: 'hidden',
  version: '1.0.0',
  install: true,
)
libtensorfs_dep = declare_dependency(
  link_with: libtensorfs,
  include_directories: include_directories('../include'),
)

install_subdir('../include/tensorfs', install_dir: get_option('includedir'))
import('pkgconfig').generate(libtensorfs,
  description: 'Publish tensors and wait for them, with no copy at either end',
)

subdir('examples')
