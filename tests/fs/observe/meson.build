unit_tests += {
  'nearest': {'sources': files('nearest.c'), 'needs': observe_dep},
}
system_tests += {
  'metrics': {'sources': files('metrics.c'), 'needs': observing_dep},
  'sys': {'sources': files('sys.c'), 'needs': observing_dep},
  'tables': {'sources': files('tables.c'), 'suite': ['system', 'quick']},
}
