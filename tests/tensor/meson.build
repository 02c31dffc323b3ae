unit_tests += {
  'layout': {'sources': files('layout.c')},
  'names': {'sources': files('names.c')},
  'elements': {'sources': files('elements.c'), 'needs': formats_dep},
  'npy': {'sources': files('npy.c'), 'needs': formats_dep},
  'safetensors': {'sources': files('safetensors.c'), 'needs': formats_dep},
  'sources': {'sources': files('sources.c'), 'needs': formats_dep},
}
