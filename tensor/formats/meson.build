formats_needs = [common_dep, tensor_dep, jansson]
formats = static_library('formats',
  'element.c', 'kind.c', 'literal.c', 'npy.c', 'reorder.c', 'safetensors.c', 'shards.c',
  dependencies: formats_needs,
)
formats_dep = declare_dependency(link_with: formats, dependencies: formats_needs)
