crypto = dependency('libcrypto')
transport = static_library('transport',
  'batch.c', 'dial.c', 'endpoint.c', 'exchange.c', 'gate.c', 'handshake.c', 'inbound.c', 'links.c',
  'outbound.c', 'pin.c', 'secret.c',
  'tcp/fetch.c', 'tcp/pump.c', 'tcp/serve.c', 'tcp/tcp.c',
  dependencies: [gpu_dep, crypto],
)
transport_dep = declare_dependency(link_with: transport, dependencies: [gpu_dep, crypto])
