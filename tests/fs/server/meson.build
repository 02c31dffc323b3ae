system_tests += {
  'attach': {'sources': files('attach.c')},
}
