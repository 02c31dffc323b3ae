subdir('options')
subdir('bench')
subdir('cli')

if is_wheel
  placement = {'install_dir': package_folder, 'link_args': nccl_rpath}
else
  prefix = get_option('prefix')
  placement = {'install_rpath': prefix == '/usr' ? '' : prefix / get_option('libdir')}
endif

tensorfs_exe = executable('tensorfs', cli_sources, bench_sources, options_sources,
  dependencies: [cli_deps, bench_deps, cc.find_library('rt')], # timers, before glibc 2.34
  install: true,
  kwargs: placement,
)
