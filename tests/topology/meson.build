# It is not in the doubles' folder, so that the other tests meet a host without NVML.
nvml_double = shared_library('nvidia-ml', 'nvml.c', soversion: '1')

foreach topic : ['encoding', 'hardware', 'numbering']
  test('topology_' + topic,
    executable('test_' + topic, topic + '.c', 'nodes.c', dependencies: [fs_dep, cmocka]),
    suite: ['unit', 'quick'],
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'LD_LIBRARY_PATH': meson.current_build_dir()},
    depends: nvml_double,
  )
endforeach
