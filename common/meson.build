# What the client library shares with the daemon. It needs nothing but libc.
base = static_library('base',
  'compat.c', 'list.c', 'loader.c', 'names.c', 'packet.c', 'parallel.c', 'spin.c', 'text.c',
  'why.c',
  include_directories: includes,
  dependencies: [dl, threads],
  gnu_symbol_visibility: 'hidden',
)
base_dep = declare_dependency(link_with: base, include_directories: includes,
  dependencies: [dl, threads])
if not has_node
  subdir_done()
endif

xxhash = dependency('libxxhash').partial_dependency(compile_args: true)
jansson = dependency('jansson')
common = static_library('common',
  'alloc.c', 'buf.c', 'columns.c', 'events.c', 'index.c', 'loop.c', 'path.c', 'proc.c', 'slab.c',
  'table.c', 'timers.c', 'workers.c',
  dependencies: [base_dep, threads, xxhash],
)
common_dep = declare_dependency(link_with: common, dependencies: [base_dep, threads, xxhash])
