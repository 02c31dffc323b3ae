cluster_needs = [kvstore_dep, transport_dep]
cluster = static_library('cluster',
  'cluster.c', 'cluster_file.c', 'history.c', 'interface.c', 'membership.c', 'position.c',
  'quorum.c', 'spec.c', 'startup.c', 'stored_view.c',
  'discovery/folder.c', 'discovery/http.c', 'discovery/record.c', 'discovery/store.c',
  'etcd/admission.c', 'etcd/authority.c', 'etcd/description.c', 'etcd/mirror.c', 'etcd/plan.c',
  'etcd/record.c', 'etcd/seal.c', 'etcd/session.c',
  'lead/election.c', 'lead/join.c', 'lead/lead.c', 'lead/query.c', 'lead/recovery.c',
  'topology/hardware.c', 'topology/host.c', 'topology/table.c', 'topology/topology.c',
  'view/device_table.c', 'view/view.c',
  dependencies: cluster_needs,
)
cluster_dep = declare_dependency(link_with: cluster, dependencies: cluster_needs)
