# Each topic is one program, and these are its suites.
system_topics = {
  'attach': ['system'],
  'attributes': ['system', 'quick'],
  'chaos': ['system'],
  'copies': ['system'],
  'crowd': ['system'],
  'discovery': ['system'],
  'edges': ['system', 'quick'],
  'editing': ['system'],
  'etcd': ['system'],
  'etcd_access': ['system'],
  'fan_out': ['system'],
  'faults': ['system'],
  'forming': ['system'],
  'handshake': ['system'],
  'ioctls': ['system', 'quick'],
  'keys': ['system'],
  'large': ['large'],
  'lead': ['system'],
  'library': ['system', 'quick'],
  'mount': ['system', 'quick'],
  'pool': ['system'],
  'reading': ['system', 'quick'],
  'requests': ['system'],
  'restart': ['system'],
  'sharing': ['system'],
  'stalls': ['system'],
  'steps': ['system', 'quick'],
  'tables': ['system', 'quick'],
  'topology': ['system', 'quick'],
  'transfer': ['system'],
  'users': ['system'],
  'writing': ['system', 'quick'],
}
if have_cuda
  system_topics += {'gpu': ['gpu'], 'gpu_faults': ['gpu'], 'topology_ids': ['gpu']}
endif

foreach topic, suites : system_topics
  variables = {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'TENSORFS_BIN': tensorfs_exe.full_path()}
  needs = [tensorfs_exe]
  if 'gpu' in suites
    variables += {'LD_LIBRARY_PATH': doubles_dir}
    needs += cuda_double
  endif
  # The harness gives each case a deadline of its own; this timeout is only a last resort.
  test(topic, executable('test_' + topic, topic + '.c', dependencies: harness_dep),
    suite: suites,
    protocol: 'tap',
    env: variables,
    depends: needs,
    timeout: 900,
    priority: 'large' in suites ? 1 : 0,
  )
endforeach
