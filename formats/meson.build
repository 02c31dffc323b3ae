formats = static_library('formats',
  'literal.c', 'npy.c', 'safetensors.c',
  dependencies: [common_dep, dependency('jansson')],
)
formats_dep = declare_dependency(link_with: formats, dependencies: [common_dep, dependency('jansson')])
