subdir('rendezvous')
subdir('mount')

fs_deps = [rendezvous_dep, transport_dep, fuse]
fs = static_library('fs',
  'cluster.c', 'config.c', 'daemon.c', 'join.c', 'handover.c', 'haul.c', 'landing.c', 'sweeper.c', 'lead.c', 'node.c', 'room.c', 'state.c',
  'transports.c', mount_sources,
  dependencies: fs_deps,
)
fs_dep = declare_dependency(link_with: fs, dependencies: fs_deps)
