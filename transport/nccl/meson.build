nccl_sources = files('left_out.c')
nccl_deps = []
have_nccl = false
