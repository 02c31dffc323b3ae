cli_sources = files(
  'arguments.c', 'commands.c', 'grid.c', 'main.c', 'mount.c', 'mount_options.c', 'output.c',
  'settings.c', 'stop.c', 'target.c',
  'files/barrier.c', 'files/catalog.c', 'files/folder.c', 'files/input.c', 'files/label.c',
  'files/load.c', 'files/ls.c', 'files/manifest.c', 'files/overlap.c', 'files/path.c',
  'files/place.c', 'files/progress.c', 'files/receipt.c', 'files/replacement.c', 'files/save.c',
  'files/show.c', 'files/signals.c', 'files/staging.c', 'files/summary.c', 'files/summary_json.c',
  'files/summary_print.c', 'files/wait.c',
  'observe/ask.c', 'observe/background.c', 'observe/check_cluster.c', 'observe/check_hardware.c',
  'observe/check_host.c', 'observe/check_room.c', 'observe/doctor.c', 'observe/findings.c',
  'observe/nodes.c', 'observe/other_waits.c', 'observe/rates.c', 'observe/reasons.c',
  'observe/report.c', 'observe/rows.c', 'observe/screen.c',
  'observe/sections.c', 'observe/status.c', 'observe/sys.c', 'observe/timeline.c', 'observe/top.c',
  'observe/trace.c',
  'topology/draw.c', 'topology/mock.c', 'topology/parse.c', 'topology/topology.c',
)
cli_deps = [daemon_dep, formats_dep, libtensorfs_dep, cc.find_library('m')]
