verbs_double_exports = meson.current_source_dir() / 'exports.map'
verbs_double_sources = files('device.c', 'memory.c', 'settings.c')

# The interposer takes the real library's name, so it must depend on it by another: that of the
# link which comes with the header. Whatever it does not define is then found there.
verbs_alias = shared_library('verbs_alias', 'alias.c', link_args: '-Wl,-soname,libibverbs.so')
