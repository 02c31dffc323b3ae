unit_tests += {
  'buf': {'sources': files('buf.c')},
  'compat': {'sources': files('compat.c')},
  'index': {'sources': files('index.c')},
  'slab': {'sources': files('slab.c')},
  'text': {'sources': files('text.c')},
  'timers': {'sources': files('timers.c')},
}
