# The mapping half serves the client library too, so it needs nothing but libc.
gpu_mapping = static_library('gpu_mapping',
  'copier.c', 'host_mapping.c',
  have_cuda ? ['cuda/driver.c', 'cuda/mapping.c', 'cuda/stream.c'] : ['no_cuda.c'],
  dependencies: [base_dep, cuda_headers, dl, threads],
  gnu_symbol_visibility: 'hidden',
)
gpu_mapping_dep = declare_dependency(link_with: gpu_mapping, dependencies: [base_dep, dl, threads])
if is_wheel
  subdir_done()
endif

gpu = static_library('gpu',
  'extents.c', 'fabric.c', 'memory.c', 'pool.c',
  have_cuda ? ['cuda/rdma.c', 'cuda/staging.c'] : [],
  dependencies: [common_dep, gpu_mapping_dep, cuda_headers],
)
gpu_dep = declare_dependency(link_with: gpu, dependencies: [common_dep, gpu_mapping_dep])
