subdir('nccl')
subdir('verbs')

crypto = dependency('libcrypto')
transport = static_library('transport',
  'batch.c', 'dial.c', 'endpoint.c', 'exchange.c', 'gate.c', 'handshake.c', 'inbound.c', 'links.c',
  'outbound.c', 'pin.c', 'secret.c',
  'tcp/fetch.c', 'tcp/pump.c', 'tcp/serve.c', 'tcp/tcp.c',
  nccl_sources, verbs_sources,
  dependencies: [gpu_dep, crypto, nccl_deps, verbs_deps],
)
transport_dep = declare_dependency(link_with: transport, dependencies: [gpu_dep, crypto])
