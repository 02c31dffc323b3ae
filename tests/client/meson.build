unit_tests += {
  'abi': {'sources': files('abi.c')},
}
system_tests += {
  'caches': {'sources': files('caches.c'), 'suite': ['system', 'quick']},
  'library': {'sources': files('library.c'), 'suite': ['system', 'quick']},
  'requests': {'sources': files('requests.c')},
  'sessions': {'sources': files('sessions.c')},
}
