foreach topic : ['cluster_spec', 'quorum']
  test(topic, executable('test_' + topic, topic + '.c', dependencies: [kvstore_dep, cmocka]),
    suite: ['unit', 'quick'],
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  )
endforeach
