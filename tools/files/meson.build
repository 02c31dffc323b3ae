file_sources = files('commands.c')
file_deps = []
