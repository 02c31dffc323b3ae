# Only the header is needed to build: libibverbs is loaded at run time.
have_verbs = cc.has_header_symbol('infiniband/verbs.h', 'ibv_reg_dmabuf_mr',
  required: get_option('verbs'),
)

# These need no libibverbs, so their tests run everywhere.
verbs_pure_sources = files('choice.c', 'layout.c')

if have_verbs
  verbs_sources = verbs_pure_sources + files(
    'accept.c', 'api.c', 'bounce.c', 'chunk.c', 'fetch.c', 'health.c', 'host.c', 'nic.c', 'path.c',
    'queue.c', 'regions.c', 'serve.c', 'verbs.c',
  )
else
  verbs_sources = files('left_out.c')
endif
