# The targets are programs only where everything is built for libFuzzer, as `tools/check fuzz` does.
# Any other build still compiles them, so that they keep up with the code that they test.
dialling = ['tfs_dial', 'tfs_dial_cancel', 'tfs_random']

# Each target, and the functions that it replaces.
fuzz_targets = {
  'cluster_file': [],
  'delta': [],
  'keys': [],
  'npy': [],
  'peer': dialling,
  'rendezvous': [],
  'safetensors': [],
  'view': [],
}
if have_fuse
  fuzz_targets += {'ioctl': dialling}
endif

fuzz_support = static_library('fuzz', 'fuzz.c', 'rig.c', 'samples.c', dependencies: daemon_dep)
foreach name, replaced : fuzz_targets
  if '-fsanitize=fuzzer-no-link' in get_option('c_args')
    link_args = ['-fsanitize=fuzzer']
    foreach function : replaced
      link_args += '-Wl,--wrap=' + function
    endforeach
    executable('fuzz_' + name, name + '.c',
      dependencies: daemon_dep, link_with: fuzz_support, link_args: link_args)
  else
    static_library('fuzz_' + name, name + '.c', dependencies: daemon_dep)
  endif
endforeach
