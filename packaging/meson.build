datadir = get_option('prefix') / get_option('datadir')
paths = {
  'bindir': get_option('prefix') / get_option('bindir'),
  'confdir': get_option('prefix') / get_option('sysconfdir') / 'tensorfs',
}

# The pages are the commands' own --help, so making them runs the command.
if meson.can_run_host_binaries()
  custom_target('manuals',
    command: [find_program('manuals.py'), tensorfs_exe, '@OUTPUT@'],
    depend_files: 'manuals.py',
    output: 'man1',
    install: true,
    install_dir: get_option('mandir'),
  )
endif
install_man(configure_file(input: 'tensorfs.conf.5.in', output: '@BASENAME@', configuration: paths))

install_data('completion.bash',
  rename: 'tensorfs',
  install_dir: datadir / 'bash-completion/completions',
)

configure_file(input: 'systemd/tensorfs.service.in', output: '@BASENAME@', configuration: paths,
  install_dir: 'lib/systemd/system',
)
install_data('systemd/sysusers.conf', rename: 'tensorfs.conf', install_dir: 'lib/sysusers.d')

settings = configure_file(input: 'tensorfs.conf.in', output: '@BASENAME@', configuration: paths)
meson.add_install_script('install-unless-present', settings, paths['confdir'])

install_data(settings, 'slurm/tensorfs.sbatch', 'kubernetes/daemonset.yaml',
  '../client/examples/host.c', '../client/examples/cuda.cu',
  install_dir: datadir / 'doc/tensorfs/examples',
)
