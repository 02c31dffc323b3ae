subdir('bench')
subdir('files')
subdir('watch')

tensorfs_exe = executable('tensorfs',
  'commands.c', 'grid.c', 'output.c', 'settings.c',
  'main.c', 'mount.c', 'mount_options.c', 'nodes.c', 'umount.c',
  bench_sources, file_sources, watch_sources,
  'topology.c', 'topology_draw.c', 'topology_mock.c', 'topology_parse.c',
  dependencies: [fs_dep, libtensorfs_dep, bench_deps, file_deps, watch_deps],
  install: true,
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
)
