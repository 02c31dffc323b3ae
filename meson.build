project('tensorfs', 'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
filesystem = import('fs')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DTFS_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wno-format-truncation',
    '-Wno-missing-field-initializers',
    '-Wno-unused-parameter',
  ),
  language: 'c',
)

includes = include_directories('.', 'include')
threads = dependency('threads')
dl = dependency('dl')

is_wheel = get_option('wheel')
# PyTorch's wheels put NCCL beside the package. dlopen() searches the rpath of whatever calls it,
# after LD_LIBRARY_PATH and before the system's folders.
nccl_rpath = is_wheel ? ['-Wl,--enable-new-dtags,-rpath,$ORIGIN/../nvidia/nccl/lib'] : []
has_python = is_wheel or get_option('python') != ''
if has_python
  python = import('python').find_installation(get_option('python'), pure: false)
  package_folder = python.get_install_dir() / 'tensorfs'
endif

# Only CUDA's headers are needed to build: the driver is loaded at run time.
cuda_args = []
cuda_folders = get_option('gpu_include') != '' ? [get_option('gpu_include')] : [
  '/usr/local/cuda/include', '/opt/cuda/include']
if is_wheel
  # pip has fetched NVIDIA's wheel, for a host that has a GPU and no toolkit.
  cuda_folders += run_command(python, '-c',
    'import nvidia.cuda_runtime as wheel; print(*wheel.__path__, sep=chr(10))',
    check: false).stdout().split('\n')[0] / 'include'
endif
foreach folder : cuda_folders
  if cuda_args.length() == 0 and filesystem.exists(folder / 'cuda.h')
    cuda_args = ['-isystem', folder]
  endif
endforeach
have_cuda = cc.has_header('cuda.h', args: cuda_args, required: get_option('cuda'))
cuda_headers = declare_dependency(compile_args: cuda_args)
add_project_arguments('-DTFS_HAVE_CUDA=@0@'.format(have_cuda.to_int()), language: 'c')

# The node's libraries, each with its oldest version, and its packages on Debian and on RHEL. Where
# any is missing, a wheel is the client alone.
node_libraries = {
  'jansson': ['2.13', 'libjansson-dev jansson-devel'],
  'libcurl': ['7.61', 'libcurl4-openssl-dev libcurl-devel'],
  'libssl': ['1.1.1', 'libssl-dev openssl-devel'],
  'libxxhash': ['0.8', 'libxxhash-dev xxhash-devel'],
  'lmdb': ['0.9', 'liblmdb-dev lmdb-devel'],
}
missing = []
foreach name, row : node_libraries
  library = dependency(name, version: '>=' + row[0], method: 'pkg-config', required: not is_wheel)
  if not library.found()
    missing += '@0@>=@1@ @2@'.format(name, row[0], row[1])
  endif
endforeach
if not cc.has_header('uthash.h', required: not is_wheel)
  missing += 'uthash uthash-dev uthash-devel'
endif
has_node = missing.length() == 0

subdir('common')
subdir('tensor')
subdir('gpu')
subdir('client')
if has_node
  subdir('tensor/formats')
  subdir('kvstore')
  subdir('transport')
  subdir('cluster')
  subdir('fs')
  subdir('tools')
endif
if has_python
  subdir('python')
endif
if is_wheel
  subdir_done()
endif
subdir('packaging')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
endif

summary('GPU support',
  have_cuda ? 'CUDA driver API' : 'left out: cuda.h was not found (see -Dgpu_include)')
