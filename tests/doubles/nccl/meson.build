nccl_double_exports = meson.current_source_dir() / 'exports.map'

nccl_double_sources = files(
  'call.c',
  'collective.c',
  'comm.c',
  'group.c',
  'kernel.c',
  'meeting.c',
  'reduce.c',
  '../cuda/inject.c',
  '../cuda/report.c',
)
nvml_double_sources = files('nvml.c')
