watch_sources = files('commands.c')
watch_deps = []
