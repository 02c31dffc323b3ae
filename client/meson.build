libtensorfs = shared_library('tensorfs',
  'calls.c', 'connection.c', 'copy.c', 'devices.c', 'listener.c', 'order.c', 'request.c',
  dependencies: gpu_mapping_dep,
  gnu_symbol_visibility: 'hidden',
  version: '1.0.0',
  install: true,
)
libtensorfs_dep = declare_dependency(
  link_with: libtensorfs,
  include_directories: include_directories('include'),
)

install_subdir('include/tensorfs', install_dir: get_option('includedir'))
import('pkgconfig').generate(libtensorfs,
  description: 'Publish tensors and wait for them, with no copy at either end',
)

subdir('examples')
