if have_cuda
  subdir('doubles')
endif
subdir('harness')
subdir('fixtures')
subdir('fuzz')

# Each folder adds its programs to one of these, by name. A program has `sources`, and may have
# `needs` (dependencies), `suite`, `env`, `depends` and `c_args`. One with `runs` is run under each
# of those names instead, with the `suite` and `env` that it gives there.
unit_tests = {}
system_tests = {}

# What a test adds to be given the doubles of CUDA, NCCL and verbs.
doubles_env = {}
doubles = []
if have_cuda
  doubles_env = {'LD_LIBRARY_PATH': doubles_dir}
  doubles = [cuda_double]
  foreach name : ['nccl_double', 'nvml_double', 'verbs_double']
    doubles += get_variable(name, [])
  endforeach
endif
nccl_flag = '-DTFS_TEST_HAVE_NCCL=@0@'.format(have_nccl.to_int())

foreach folder : ['common', 'tensor', 'gpu', 'kvstore', 'transport', 'cluster', 'fs/rendezvous',
                  'fs/store', 'fs/observe', 'fs/server', 'fs/fuse', 'fs/daemon', 'client', 'tools']
  subdir(folder)
endforeach

foreach name, program : unit_tests
  test('unit_' + name,
    executable('unit_' + name, program['sources'],
      dependencies: [unit_dep, program.get('needs', [])],
    ),
    suite: ['unit', 'quick'],
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'} + program.get('env', {}),
    depends: program.get('depends', []),
    timeout: 600,
  )
endforeach

foreach name, program : system_tests
  exe = executable('test_' + name, program['sources'],
    c_args: program.get('c_args', []),
    dependencies: [harness_dep, program.get('needs', [])],
  )
  foreach run_name, run : program.get('runs', {name: {}})
    suite = run.get('suite', program.get('suite', 'system'))
    # The harness gives each case a deadline of its own; this timeout is only a last resort.
    test(run_name, exe,
      suite: suite,
      protocol: 'tap',
      env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'TENSORFS_BIN': tensorfs_exe.full_path()}
        + program.get('env', {}) + run.get('env', {}),
      depends: [tensorfs_exe, doubles, program.get('depends', [])],
      timeout: 900,
      priority: 'large' in [suite] ? 1 : 0,
    )
  endforeach
endforeach
