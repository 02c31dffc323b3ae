foreach topic : ['elements', 'npy', 'safetensors', 'sources']
  test('formats_' + topic,
    executable('formats_' + topic, 'test_' + topic + '.c', dependencies: [unit_dep, formats_dep]),
    suite: ['unit', 'quick'],
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  )
endforeach
