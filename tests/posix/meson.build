foreach topic : ['folders', 'links', 'programs', 'random']
  test('posix_' + topic, executable('posix_' + topic, topic + '.c', dependencies: harness_dep),
    suite: 'system',
    protocol: 'tap',
    env: {
      'CMOCKA_MESSAGE_OUTPUT': 'TAP',
      'TENSORFS_BIN': tensorfs_exe.full_path(),
      'TENSORFS_TEST_SOURCES': meson.current_source_dir(),
    },
    depends: tensorfs_exe,
    timeout: 900,
  )
endforeach
