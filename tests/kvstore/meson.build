unit_tests += {
  'db': {'sources': files('db.c'), 'needs': [folder_dep, rendezvous_dep]},
}
