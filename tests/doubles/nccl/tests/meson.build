scenario_source = files('../../cuda/tests/scenario.c')

test('nccl_double',
  executable('test_nccl_double', 'test_rules.c', scenario_source,
    link_with: [nccl_double, cuda_double],
    dependencies: [cmocka, nccl_headers, threads],
  ),
  suite: 'doubles',
  protocol: 'tap',
  env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'LD_LIBRARY_PATH': doubles_dir},
)

# This one tests the transport, but can run on nothing except the doubles.
test('nccl_holder',
  executable('test_nccl_holder', 'test_holder.c', scenario_source,
    link_with: cuda_double,
    dependencies: [cmocka, cuda_headers, transport_dep],
  ),
  suite: 'doubles',
  protocol: 'tap',
  env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'LD_LIBRARY_PATH': doubles_dir},
  depends: [nccl_double, nvml_double],
)

test('nccl_abi',
  executable('test_nccl_abi', 'test_abi.c', dependencies: [base_dep, cmocka, nccl_headers]),
  suite: ['doubles', 'quick'],
  protocol: 'tap',
  env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
)
