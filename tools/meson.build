subdir('bench')
subdir('cli')

if is_wheel
  placement = {
    'install_dir': package_folder,
    # PyTorch's wheels put NCCL here, and dlopen() looks where the program's own rpath leads.
    'link_args': '-Wl,--enable-new-dtags,-rpath,$ORIGIN/../nvidia/nccl/lib',
  }
else
  prefix = get_option('prefix')
  placement = {'install_rpath': prefix == '/usr' ? '' : prefix / get_option('libdir')}
endif

tensorfs_exe = executable('tensorfs', cli_sources, bench_sources,
  dependencies: [cli_deps, bench_deps],
  install: true,
  kwargs: placement,
)
