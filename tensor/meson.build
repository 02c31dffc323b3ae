tensor = static_library('tensor',
  'desc.c', 'edge.c', 'key.c', 'layout.c',
  dependencies: base_dep,
  gnu_symbol_visibility: 'hidden',
)
tensor_dep = declare_dependency(link_with: tensor, dependencies: base_dep)
