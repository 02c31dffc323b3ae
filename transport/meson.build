subdir('nccl')
subdir('verbs')

ssl = dependency('libssl')

transport = static_library('transport',
  'checksum.c', 'exchange.c', 'host.c', 'pin.c', 'pull.c',
  'net/congestion.c', 'net/dial.c', 'net/endpoint.c', 'net/handshake.c', 'net/inbound.c',
  'net/links.c', 'net/listener.c', 'net/outbound.c', 'net/secret.c', 'net/secret_watch.c',
  'net/tls.c',
  'p2p/descriptors.c', 'p2p/fetch.c', 'p2p/p2p.c',
  'tcp/fetch.c', 'tcp/pump.c', 'tcp/serve.c', 'tcp/tcp.c',
  nccl_sources, verbs_sources,
  dependencies: [gpu_dep, ssl, crypto, nccl_deps],
)
transport_dep = declare_dependency(link_with: transport, dependencies: [gpu_dep, ssl, crypto])
