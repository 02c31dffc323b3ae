subdir('bench')
subdir('cli')

tensorfs_exe = executable('tensorfs', cli_sources, bench_sources,
  dependencies: [cli_deps, bench_deps],
  install: true,
  install_rpath: get_option('prefix') == '/usr' ? '' : get_option('prefix') / get_option('libdir'),
)
