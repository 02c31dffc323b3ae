# The simulation has a struct tfs_block of its own, so it never uses the pool.
sim_dep = declare_dependency(
  link_with: static_library('sim', 'calls.c', 'history.c', 'sim.c', 'trace.c',
    dependencies: [unit_dep, rendezvous_dep],
  ),
  dependencies: rendezvous_dep,
)

foreach topic : ['folders', 'inlining', 'keys', 'locks', 'messages', 'queues', 'random', 'renames',
                 'replacing', 'sabotage', 'scale', 'shards', 'step_records', 'views']
  unit_tests += {topic: {'sources': files(topic + '.c'), 'needs': sim_dep}}
endforeach
