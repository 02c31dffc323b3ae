file_sources = files(
  'arguments.c', 'commands.c', 'folder.c', 'input.c', 'label.c', 'load.c', 'manifest.c', 'path.c',
  'place.c', 'porter.c', 'portrait.c', 'portrait_json.c', 'progress.c', 'receipt.c', 'show.c',
  'signals.c', 'summary.c',
)
file_deps = [formats_dep, cc.find_library('m')]
