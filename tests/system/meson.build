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
  'frameworks': ['system'],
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
    needs += [cuda_double, get_variable('nccl_double', [])]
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

# One program holds the contract, and runs once for each transport.
contract_exe = executable('test_contract',
  'contract.c', 'contract_ends.c', 'contract_faults.c', 'contract_moves.c',
  dependencies: harness_dep,
)
contract_suites = {'tcp': have_cuda ? 'gpu' : 'system'}
if have_nccl
  contract_suites += {'nccl': 'gpu'}
endif
if have_verbs
  contract_suites += {'rdma': 'rdma'}
endif

transport_variables = {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'TENSORFS_BIN': tensorfs_exe.full_path()}
transport_needs = [tensorfs_exe]
if have_cuda
  transport_variables += {'LD_LIBRARY_PATH': doubles_dir}
  transport_needs += [cuda_double, get_variable('nccl_double', [])]
  transport_needs += get_variable('verbs_double', [])
endif

foreach name, suite : contract_suites
  test('contract_' + name, contract_exe,
    suite: suite,
    protocol: 'tap',
    env: transport_variables + {'TENSORFS_TEST_TRANSPORT': name},
    depends: transport_needs,
    timeout: 900,
  )
endforeach

bench_exe = executable('test_bench', 'bench.c',
  c_args: '-DTFS_TEST_HAVE_NCCL=@0@'.format(have_nccl.to_int()),
  dependencies: harness_dep,
)
test('bench', bench_exe,
  suite: 'system',
  protocol: 'tap',
  env: transport_variables,
  depends: transport_needs,
  timeout: 900,
)
if have_verbs
  test('bench_rdma', bench_exe,
    suite: 'rdma',
    protocol: 'tap',
    env: transport_variables + {'TENSORFS_TEST_FILTER': 'rdma_*'},
    depends: transport_needs,
    timeout: 900,
  )
endif

if have_nccl
  test('nccl', executable('test_nccl', 'nccl.c', 'nccl_rig.c', dependencies: harness_dep),
    suite: 'gpu',
    protocol: 'tap',
    env: transport_variables,
    depends: transport_needs + nvml_double,
    timeout: 900,
  )
endif

if have_verbs and have_cuda
  test('rdma', executable('test_rdma', 'rdma.c', dependencies: harness_dep),
    suite: 'rdma',
    protocol: 'tap',
    env: transport_variables,
    depends: transport_needs,
    timeout: 900,
  )
endif
