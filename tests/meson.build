if have_cuda
  subdir('doubles')
endif
subdir('harness')
subdir('system')
subdir('transports')
