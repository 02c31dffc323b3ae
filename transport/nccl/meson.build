# Only NCCL's header is needed to build: the library is loaded at run time.
nccl_folder = get_option('collectives_include')
if is_wheel and nccl_folder == ''
  # It is there if PyTorch is installed where pip is installing this package.
  nccl_folder = python.get_path('purelib') / 'nvidia/nccl/include'
endif
nccl_headers = declare_dependency(
  include_directories: 'runtime',
  compile_args: (nccl_folder != '' ? ['-isystem', nccl_folder] : []) + cuda_args,
)
have_nccl = cc.has_header('nccl.h',
  dependencies: nccl_headers,
  required: get_option('nccl').require(have_cuda, error_message: 'NCCL needs cuda.h too'),
)

if have_nccl
  nccl_sources = files(
    'cache.c', 'identity.c', 'library.c', 'moves.c', 'nccl.c', 'turns.c', 'wire.c', 'worker.c',
  )
  nccl_deps = [nccl_headers]
else
  nccl_sources = files('left_out.c')
  nccl_deps = []
endif

summary('NCCL', have_nccl ? 'yes' : 'left out: it needs nccl.h (see -Dcollectives_include)')
