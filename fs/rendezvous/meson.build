rendezvous_needs = [cluster_dep]
rendezvous = static_library('rendezvous',
  'core.c', 'deferred.c', 'lock.c', 'message.c', 'peer.c', 'record.c', 'room.c', 'shard.c',
  'step.c', 'step_sync.c',
  'directory/atomic.c', 'directory/binding.c', 'directory/epoch.c', 'directory/folder.c',
  'directory/home.c', 'directory/inspect.c', 'directory/invalidation.c', 'directory/listing.c',
  'directory/locking.c', 'directory/rebuild.c', 'directory/replication.c', 'directory/review.c',
  'directory/source.c', 'directory/stash.c', 'directory/update.c', 'directory/want.c',
  'replica/copy.c', 'replica/eviction.c', 'replica/placement.c', 'replica/fetch.c', 'replica/replica.c',
  'request/broadcast.c', 'request/claim.c', 'request/get.c', 'request/operation.c',
  'request/publish.c', 'request/rename.c', 'request/cache.c', 'request/route.c', 'request/waiter.c',
  dependencies: rendezvous_needs,
)
rendezvous_dep = declare_dependency(link_with: rendezvous, dependencies: rendezvous_needs)
