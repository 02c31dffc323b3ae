verbs_sources = files('left_out.c')
verbs_deps = []
have_verbs = false
