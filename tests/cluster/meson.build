subdir('topology')

unit_tests += {
  'cluster_spec': {'sources': files('spec.c'), 'needs': cluster_dep},
  'etcd_plan': {'sources': files('etcd_plan.c'), 'needs': cluster_dep},
  'membership': {'sources': files('membership.c'), 'needs': [folder_dep, cluster_dep]},
  'quorum': {'sources': files('quorum.c'), 'needs': cluster_dep},
}
system_tests += {
  'chaos': {'sources': files('chaos.c')},
  'discovery': {'sources': files('discovery.c')},
  'etcd': {'sources': files('etcd.c')},
  'etcd_access': {'sources': files('etcd_access.c')},
  'etcd_scale': {'sources': files('etcd_scale.c'), 'needs': cluster_dep},
  'faults': {'sources': files('faults.c')},
  'forming': {'sources': files('forming.c')},
  'lead': {'sources': files('lead.c')},
}
