file_sources = files(
  'arguments.c', 'barrier.c', 'catalog.c', 'commands.c', 'folder.c', 'input.c', 'label.c', 'load.c',
  'ls.c', 'manifest.c', 'overlap.c', 'path.c', 'place.c', 'porter.c', 'portrait.c',
  'portrait_json.c', 'progress.c', 'receipt.c', 'replacement.c', 'save.c', 'show.c', 'signals.c',
  'summary.c', 'wait.c',
)
file_deps = [formats_dep, cc.find_library('m')]
