bench_runs = {'bench': {}}
if have_verbs
  bench_runs += {'bench_rdma': {'suite': 'rdma', 'env': {'TENSORFS_TEST_FILTER': 'rdma_*'}}}
endif

system_tests += {
  'bench': {'sources': files('bench.c'),
    'c_args': nccl_flag, 'env': doubles_env, 'runs': bench_runs},
  'bench_answer': {'sources': files('bench_answer.c') + bench_report_sources,
    'needs': [common_dep, jansson]},
  'doctor': {'sources': files('doctor.c'),
    'needs': observing_dep, 'c_args': nccl_flag,
    'env': have_cuda ? {'TENSORFS_TEST_DOUBLES': doubles_dir} : {}},
  'status': {'sources': files('status.c'), 'needs': observing_dep},
  'status_reasons': {'sources': files('status_reasons.c'), 'needs': observing_dep},
  'top': {'sources': files('top.c'), 'needs': observing_dep},
  'trace': {'sources': files('trace.c'), 'needs': observing_dep},
}
