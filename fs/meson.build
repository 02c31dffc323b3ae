subdir('rendezvous')
subdir('watch')
subdir('mount')

fs_deps = [formats_dep, rendezvous_dep, transport_dep, fuse]
fs = static_library('fs',
  'cluster_file.c', 'discovery.c', 'expect.c', 'interface.c', 'resume.c', 'roll_call.c',
  'cluster.c', 'config.c', 'cut.c', 'daemon.c', 'join.c', 'handover.c', 'haul.c', 'landing.c', 'supervisor.c', 'sweeper.c', 'lead.c', 'node.c', 'room.c', 'state.c',
  'hardware.c', 'position.c', 'transports.c', mount_sources, watching_sources,
  'etcd_authority.c', 'etcd_record.c', 'etcd_roll.c', 'etcd_session.c',
  dependencies: fs_deps,
)
fs_dep = declare_dependency(link_with: fs, dependencies: fs_deps)
