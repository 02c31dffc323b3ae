# The library is linked in, so that a wheel needs nothing installed beside it.
extension_sources = files(
  'core/batch.c', 'core/dtypes.c', 'core/export.c', 'core/group.c', 'core/link.c', 'core/loan.c',
  'core/module.c', 'core/tensor.c',
)
extension_exports = meson.current_source_dir() / 'core/exports.map'
subdir('tensorfs')
