watch_rig = static_library('watch_rig', 'rig.c', dependencies: [harness_dep, jansson])
watch_variables = {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'TENSORFS_BIN': tensorfs_exe.full_path()}
watch_needs = [tensorfs_exe]
if have_cuda
  watch_variables += {'TENSORFS_TEST_DOUBLES': doubles_dir}
  watch_needs += [cuda_double, get_variable('nccl_double', [])]
endif

foreach topic : ['doctor', 'metrics', 'settings', 'status', 'sys', 'top', 'trace']
  test('watch_' + topic,
    executable('test_' + topic, topic + '.c',
      c_args: '-DTFS_TEST_HAVE_NCCL=@0@'.format(have_nccl.to_int()),
      link_with: watch_rig,
      dependencies: [harness_dep, jansson],
    ),
    suite: 'system',
    protocol: 'tap',
    env: watch_variables,
    depends: watch_needs,
    timeout: 900,
  )
endforeach

test('unit_nearest', executable('unit_nearest', 'nearest.c', dependencies: [fs_dep, cmocka]),
  suite: ['unit', 'quick'],
  protocol: 'tap',
  env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
)
