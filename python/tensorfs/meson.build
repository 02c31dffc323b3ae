python.extension_module('_core', extension_sources,
  objects: libtensorfs.extract_all_objects(recursive: false),
  dependencies: [client_deps, python.dependency(include_type: 'system')],
  link_args: '-Wl,--version-script=' + extension_exports,
  subdir: 'tensorfs',
  install: is_wheel,
)

foreach name : ['__init__.py', '_abi.py', '_aio.py', '_arguments.py', '_batches.py', '_connection.py',
                '_core.pyi',
                '_errors.py', '_forks.py', '_group.py', '_lending.py', '_tensor.py', 'py.typed']
  filesystem.copyfile(name)
  python.install_sources(is_wheel ? name : [], subdir: 'tensorfs')
endforeach
subdir('torch')
