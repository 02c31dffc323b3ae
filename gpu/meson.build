# The mapping half serves the client library too, so it needs nothing but libc.
gpu_mapping = static_library('gpu_mapping',
  'boxes.c', 'copier.c', 'host/mapping.c', 'host_copies.c', 'pinning.c',
  have_cuda ? ['cuda/context.c', 'cuda/copy.c', 'cuda/driver.c', 'cuda/event.c', 'cuda/mapping.c']
            : ['cuda/left_out.c'],
  dependencies: [tensor_dep, cuda_headers, threads],
  gnu_symbol_visibility: 'hidden',
)
gpu_mapping_dep = declare_dependency(link_with: gpu_mapping, dependencies: [tensor_dep, threads])
if not has_node
  subdir_done()
endif

gpu = static_library('gpu',
  'extents.c', 'external.c', 'host_limits.c', 'memory.c', 'nvml.c', 'pool.c', 'pressure.c',
  'segments.c',
  have_cuda ? ['cuda/rdma.c', 'cuda/staging.c'] : [],
  dependencies: [common_dep, gpu_mapping_dep, cuda_headers],
)
gpu_dep = declare_dependency(link_with: gpu, dependencies: [common_dep, gpu_mapping_dep])
