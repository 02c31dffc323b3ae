foreach topic : ['settings']
  test(topic, executable('test_' + topic, topic + '.c', dependencies: harness_dep),
    suite: 'system',
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'TENSORFS_BIN': tensorfs_exe.full_path()},
    depends: tensorfs_exe,
    timeout: 900,
  )
endforeach
