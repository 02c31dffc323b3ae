if have_cuda
  subdir('doubles')
endif

if is_variable('tensorfs_exe')
  subdir('harness')
  subdir('system')
endif
