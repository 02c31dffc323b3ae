daemon_needs = [fuse_dep]
daemon = static_library('daemon',
  'config.c', 'daemon.c', 'node.c', 'supervisor.c', 'transports.c',
  dependencies: daemon_needs,
)
daemon_dep = declare_dependency(link_with: daemon, dependencies: daemon_needs)
