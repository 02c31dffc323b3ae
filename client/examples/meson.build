host_example = executable('host-example', 'host.c', dependencies: libtensorfs_dep)

# nvcc cannot link against a library that was built with sanitizers.
if have_cuda and get_option('b_sanitize') == 'none'
  if add_languages('cuda', required: false, native: false)
    executable('cuda-example', 'cuda.cu', dependencies: libtensorfs_dep)
  endif
endif
