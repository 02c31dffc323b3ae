options_sources = files('options.c')
