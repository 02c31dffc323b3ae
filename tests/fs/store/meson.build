unit_tests += {
  'delta': {'sources': files('delta.c'), 'needs': [store_dep]},
}

allocation_counter = shared_module('allocation_counter', 'allocation_counter.c',
  dependencies: dependency('libcrypto'))
shared_module('bad_disk', 'bad_disk.c')
stuck_disk = shared_module('stuck_disk', 'stuck_disk.c')

system_tests += {
  'allocations': {'sources': files('allocations.c'), 'depends': allocation_counter,
    'env': {'TENSORFS_TEST_COUNTER': allocation_counter.full_path()}},
  'copies': {'sources': files('copies.c')},
  'crowd': {'sources': files('crowd.c')},
  'edges': {'sources': files('edges.c'), 'suite': ['system', 'quick']},
  'fan_out': {'sources': files('fan_out.c')},
  'key_memory': {'sources': files('key_memory.c'), 'depends': stuck_disk,
    'env': {'TENSORFS_TEST_STUCK_DISK': stuck_disk.full_path()}},
  'keys': {'sources': files('keys.c')},
  'pool': {'sources': files('pool.c')},
  'pressure': {'sources': files('pressure.c')},
  'restart': {'sources': files('restart.c')},
  'steps': {'sources': files('steps.c'), 'suite': ['system', 'quick']},
  'trim': {'sources': files('trim.c')},
}
