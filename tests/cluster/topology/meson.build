# It is not in the doubles' folder, so that the other tests meet a host without NVML.
topology_nvml = shared_library('nvidia-ml', 'nvml.c', soversion: '1')

foreach topic : ['encoding', 'hardware', 'numbering']
  unit_tests += {'topology_' + topic: {
    'sources': files(topic + '.c', 'nodes.c'),
    'needs': cluster_dep,
    'env': {'LD_LIBRARY_PATH': meson.current_build_dir()},
    'depends': topology_nvml,
  }}
endforeach
system_tests += {
  'topology': {'sources': files('command.c'), 'suite': ['system', 'quick']},
}
if have_cuda
  system_tests += {
    'topology_ids': {'sources': files('device_ids.c'), 'suite': 'gpu', 'env': doubles_env},
  }
endif
