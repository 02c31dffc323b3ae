server_needs = [observe_dep]
server = static_library('server',
  'admin.c', 'call.c', 'client.c', 'entry.c', 'entry_admin.c', 'entry_configure.c', 'entry_read.c',
  'entry_share.c', 'entry_trim.c', 'entry_write.c', 'fit.c', 'hold.c', 'job.c', 'loan.c',
  'server.c', 'waits.c', 'windows.c',
  dependencies: server_needs,
)
server_dep = declare_dependency(link_with: server, dependencies: server_needs)
