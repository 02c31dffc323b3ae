unit_tests += {
  'exchange': {'sources': files('exchange.c'), 'needs': pair_dep},
  'links': {'sources': files('links.c'), 'needs': pair_dep},
}
unit_tests += {
  'verbs_choice': {'sources': files('verbs_choice.c') + verbs_pure_sources},
  'verbs_layout': {'sources': files('verbs_layout.c') + verbs_pure_sources},
}

# One program holds the contract, and runs once for each transport. The runs named *_vm repeat
# others in the rdma suite, since the kernel of its virtual machine has kTLS.
contract_suites = {'tcp': have_cuda ? 'gpu' : 'system'}
contract_suites += have_cuda ? {'p2p': 'gpu'} : {}
contract_suites += have_nccl ? {'nccl': 'gpu'} : {}
contract_suites += have_verbs ? {'rdma': 'rdma'} : {}
contract_runs = {}
foreach name, suite : contract_suites
  contract_runs += {'contract_' + name: {'suite': suite, 'env': {'TENSORFS_TEST_TRANSPORT': name}}}
endforeach
contract_runs += {
  'contract_encrypted': {'suite': contract_suites['tcp'], 'env': {'TENSORFS_TEST_FLAGS': '--encrypt'}},
  'contract_encrypted_vm': {'suite': 'rdma', 'env': {'TENSORFS_TEST_FLAGS': '--encrypt'}},
}
foreach name, suite : contract_suites
  contract_runs += name in ['rdma', 'p2p'] ? {} : {'contract_verified_' + name: {'suite': suite,
    'env': {'TENSORFS_TEST_TRANSPORT': name, 'TENSORFS_TEST_FLAGS': '--verify'}}}
endforeach

system_tests += {
  'congestion': {'sources': files('congestion.c')},
  'contract': {'sources': files('contract.c', 'contract_ends.c', 'contract_faults.c',
    'contract_in_place.c', 'contract_moves.c', 'contract_withdrawals.c'),
    'env': doubles_env, 'runs': contract_runs},
  'handshake': {'sources': files('handshake.c')},
  'large': {'sources': files('large.c'), 'suite': 'large'},
  'protection': {'sources': files('protection.c'), 'runs': {'protection': {},
    'protection_vm': {'suite': 'rdma', 'env': {'TENSORFS_TEST_FILTER': '*encrypt*'}}}},
  'resets': {'sources': files('resets.c', 'contract_ends.c'), 'env': doubles_env},
  'small': {'sources': files('small.c')},
  'stalls': {'sources': files('stalls.c')},
  'transfer': {'sources': files('transfer.c')},
}
if have_cuda
  unit_tests += {'p2p_offers': {'sources': files('p2p_offers.c'), 'needs': pair_dep,
    'env': doubles_env, 'depends': doubles}}
endif
if have_nccl
  system_tests += {
    'nccl': {'sources': files('nccl.c', 'nccl_rig.c'), 'suite': 'gpu', 'env': doubles_env},
    'p2p': {'sources': files('p2p.c', 'nccl_rig.c'), 'suite': 'gpu', 'env': doubles_env},
  }
endif
if have_verbs and have_cuda
  system_tests += {
    'rdma': {'sources': files('rdma.c'), 'suite': 'rdma', 'env': doubles_env},
  }
endif
