foreach topic : ['process', 'memory', 'sharing', 'streams', 'neighbours']
  executable_name = 'test_cuda_double_' + topic
  test('cuda_double_' + topic,
    executable(executable_name, 'test_' + topic + '.c', 'scenario.c',
      link_with: cuda_double,
      dependencies: [cmocka, cuda_headers, threads],
    ),
    suite: 'doubles',
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'LD_LIBRARY_PATH': doubles_dir},
  )
endforeach
