libfuse = declare_dependency(
  dependencies: dependency('fuse3', version: '>= 3.14', include_type: 'system'),
  compile_args: '-DFUSE_USE_VERSION=314',
)
subdir('rendezvous')
subdir('store')
subdir('observe')
subdir('server')
subdir('fuse')
subdir('daemon')
