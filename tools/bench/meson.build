bench_report_sources = files('answer.c', 'report.c')
bench_sources = bench_report_sources + files(
  'baselines.c',
  'bench.c',
  'cluster.c',
  'cuda.c',
  'files.c',
  'iperf.c',
  'latency.c',
  'library.c',
  'measure.c',
  'members.c',
  'memory.c',
  'options.c',
  'paths.c',
  'pytorch.c',
  'raw_nccl.c',
  'raw_rdma.c',
  'raw_tls.c',
  'scale.c',
)
if have_verbs
  bench_sources += files('nic.c')
endif

bench_features = declare_dependency(compile_args: [
  '-DTFS_BENCH_HAVE_NCCL=@0@'.format(have_nccl.to_int()),
  '-DTFS_BENCH_HAVE_VERBS=@0@'.format(have_verbs.to_int()),
])
bench_deps = [jansson, ssl, tensor_dep, threads, cuda_headers, bench_features, nccl_deps]
