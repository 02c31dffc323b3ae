system_tests += {
  'mount': {'sources': files('mount.c'), 'suite': ['system', 'quick']},
  'settings': {'sources': files('settings.c'), 'needs': observing_dep},
}
