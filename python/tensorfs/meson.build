# The library is linked in, so that a wheel needs nothing installed beside it.
python.extension_module('_core', extension_sources,
  objects: libtensorfs.extract_all_objects(recursive: false),
  dependencies: [client_deps, python.dependency(include_type: 'system')],
  link_args: ['-Wl,--version-script=' + extension_exports, nccl_rpath],
  subdir: 'tensorfs',
  install: is_wheel,
  kwargs: stable_abi,
)

# _command.py looks beside the extension for the program, or else for why there is none.
if not has_node
  configure_file(input: 'missing.txt.in', output: '@BASENAME@',
    configuration: {'rows': '\n'.join(missing)},
    install_dir: package_folder,
  )
else
  custom_target('python-program',
    command: ['ln', '--force', '--relative', '--symbolic', '@INPUT@', '@OUTPUT@'],
    input: tensorfs_exe,
    output: 'tensorfs',
    build_by_default: true,
  )
endif

foreach name : [
  '__init__.py', '_abi.py', '_aio.py', '_arguments.py', '_batches.py', '_command.py',
  '_connection.py', '_core.pyi', '_engines.py', '_errors.py', '_forks.py', '_group.py',
  '_kernels.py', '_lending.py', '_nodes.py', '_share.py', '_streams.py', '_tensor.py', 'lmcache.py', 'py.typed', 'sglang.py',
]
  filesystem.copyfile(name)
  python.install_sources(is_wheel ? name : [], subdir: 'tensorfs')
endforeach
subdir('_bench')
subdir('_weights')
subdir('jax')
subdir('torch')
subdir('vllm')
