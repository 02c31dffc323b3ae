observe_needs = [store_dep]
observe = static_library('observe',
  'answer.c', 'clues.c', 'exporter.c', 'histogram.c', 'inquiry.c', 'meter.c', 'metrics.c',
  'nearest.c', 'observer.c', 'pins.c', 'spans.c', 'status.c', 'tables.c', 'usage.c', 'waiters.c',
  dependencies: observe_needs,
)
observe_dep = declare_dependency(link_with: observe, dependencies: observe_needs)
