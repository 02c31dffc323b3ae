rendezvous = static_library('rendezvous',
  'arrival.c', 'burial.c', 'copy.c', 'core.c', 'entry.c', 'errand.c', 'folder.c', 'get.c',
  'home.c', 'inspect.c', 'keeper.c', 'keeping.c', 'listing.c', 'message.c', 'operation.c',
  'peer.c', 'publish.c', 'record.c', 'route.c', 'source.c', 'step.c', 'succession.c', 'survey.c',
  'update.c',
  dependencies: kvstore_dep,
)
rendezvous_dep = declare_dependency(link_with: rendezvous, dependencies: kvstore_dep)
