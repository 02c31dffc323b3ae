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
