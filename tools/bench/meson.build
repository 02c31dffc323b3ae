bench_sources = files(
  'baselines.c',
  'bench.c',
  'cluster.c',
  'cuda.c',
  'files.c',
  'iperf.c',
  'library.c',
  'measure.c',
  'memory.c',
  'options.c',
  'report.c',
  'scale.c',
)

bench_deps = [dependency('jansson'), base_dep, threads, dl, cuda_headers]
