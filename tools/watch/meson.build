watch_sources = files(
  'ask.c', 'check_cluster.c', 'check_hardware.c', 'check_host.c', 'chore.c', 'commands.c',
  'doctor.c', 'findings.c', 'options.c', 'rates.c', 'reasons.c', 'report.c', 'rows.c', 'screen.c', 'sections.c',
  'status.c', 'timeline.c', 'top.c', 'trace.c',
)
watch_deps = [jansson, threads]
