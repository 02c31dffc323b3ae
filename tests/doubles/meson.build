# A library is built in the folder whose meson.build declares it. The doubles are all declared
# here, so that one entry on LD_LIBRARY_PATH finds them.
doubles_dir = meson.current_build_dir()

subdir('cuda')

# It stays loaded after dlclose, so that leaks are counted once, at exit.
cuda_double = shared_library('cuda', cuda_double_sources,
  soversion: '1',
  dependencies: [cuda_headers, threads],
  link_args: ['-Wl,--version-script=' + cuda_double_exports, '-Wl,-z,nodelete'],
  link_depends: cuda_double_exports,
)

subdir('cuda/tests')

if have_nccl
  subdir('nccl')
  nvml_double = shared_library('nvidia-ml', nvml_double_sources, soversion: '1')
  nccl_double = shared_library('nccl', nccl_double_sources,
    soversion: '2',
    dependencies: [nccl_headers, threads],
    link_with: cuda_double,
    link_args: ['-Wl,--version-script=' + nccl_double_exports, '-Wl,-z,nodelete'],
    link_depends: nccl_double_exports,
  )
  subdir('nccl/tests')
endif

if have_verbs
  subdir('verbs')
  # Named in full, since `soversion` would add a link libibverbs.so that hides the real one.
  verbs_double = shared_module('ibverbs.so', verbs_double_sources,
    name_suffix: '1',
    include_directories: includes,
    dependencies: [cuda_headers, dl],
    link_with: cuda_double,
    link_args: [
      '-Wl,--version-script=' + verbs_double_exports,
      '-Wl,--push-state,--no-as-needed,' + verbs_alias.full_path() + ',--pop-state',
    ],
    link_depends: [verbs_double_exports, verbs_alias],
  )
endif
