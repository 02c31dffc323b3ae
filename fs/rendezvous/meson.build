rendezvous = static_library('rendezvous',
  'copy.c', 'core.c', 'entry.c', 'errand.c', 'get.c', 'home.c', 'inspect.c', 'listing.c', 'message.c', 'peer.c',
  'keeper.c', 'keeping.c', 'publish.c', 'source.c', 'record.c', 'route.c', 'step.c', 'succession.c', 'survey.c',
  'folder.c',
  dependencies: kvstore_dep,
)
rendezvous_dep = declare_dependency(link_with: rendezvous, dependencies: kvstore_dep)
