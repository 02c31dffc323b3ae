extension_sources = files(
  'core/batch.c', 'core/dtypes.c', 'core/export.c', 'core/group.c', 'core/link.c', 'core/loan.c',
  'core/module.c', 'core/question.c', 'core/queue.c', 'core/streams.c', 'core/tensor.c',
)
extension_exports = meson.current_source_dir() / 'core/exports.map'

# Only a newer Meson, as pip fetches, also gives the file the stable ABI's name.
if meson.version().version_compare('>= 1.3')
  stable_abi = {'limited_api': '3.10'}
else
  stable_abi = {'c_args': '-DPy_LIMITED_API=0x030a0000'}
endif
subdir('tensorfs')
