if have_cuda
  subdir('doubles')
endif
subdir('harness')
subdir('system')
subdir('topology')
subdir('unit')
subdir('fuzz')
subdir('transports')
subdir('posix')
subdir('formats')
subdir('watch')
