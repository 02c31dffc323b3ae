foreach topic : ['choice', 'layout']
  test('verbs_' + topic,
    executable('test_verbs_' + topic, topic + '.c', verbs_pure_sources,
      dependencies: [cmocka, common_dep],
    ),
    suite: 'unit',
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  )
endforeach
