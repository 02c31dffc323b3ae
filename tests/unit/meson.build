unit = static_library('unit', 'unit.c', dependencies: [common_dep, cmocka])
unit_dep = declare_dependency(link_with: unit, dependencies: [common_dep, cmocka])

# Each fixture, what it is built on, and the tests that use it. The simulation has a struct
# tfs_block of its own, so it is never linked with the pool.
unit_groups = {
  'plain': [[], gpu_dep, ['abi', 'buf', 'copier', 'extents', 'index', 'layout', 'names', 'text', 'timers']],
  'cluster': [[], kvstore_dep, ['cluster_spec', 'quorum']],
  'sim': [['calls.c', 'history.c', 'sim.c', 'trace.c'], rendezvous_dep,
    ['folders', 'keys', 'messages', 'queues', 'random', 'replacing', 'sabotage', 'scale', 'step_records', 'views']],
  'folder': [['folder.c'], rendezvous_dep, ['membership', 'store']],
  'pair': [['blocks.c', 'pair.c'], transport_dep, ['exchange', 'links', 'segments']],
}
foreach name, group : unit_groups
  needs = [unit_dep, group[1]]
  fixture = group[0].length() == 0 ? [] : static_library(name, group[0], dependencies: needs)
  foreach topic : group[2]
    test('unit_' + topic,
      executable('unit_' + topic, 'test_' + topic + '.c', link_with: fixture, dependencies: needs),
      suite: ['unit', 'quick'],
      protocol: 'tap',
      env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
      timeout: 120,
    )
  endforeach
endforeach
