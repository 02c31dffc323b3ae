unit_tests += {
  'copier': {'sources': files('copier.c'), 'needs': gpu_dep},
  'extents': {'sources': files('extents.c'), 'needs': gpu_dep},
  'segments': {'sources': files('segments.c'), 'needs': pair_dep},
}
if have_cuda
  system_tests += {
    'gpu': {'sources': files('gpu.c'), 'suite': 'gpu', 'env': doubles_env},
    'gpu_copies': {'sources': files('copies.c'), 'suite': 'gpu', 'env': doubles_env},
    'gpu_mapping': {'sources': files('mapping.c'), 'suite': 'gpu', 'env': doubles_env},
    'gpu_modes': {'sources': files('modes.c'), 'suite': 'gpu', 'env': doubles_env},
    'gpu_ordering': {'sources': files('ordering.c'), 'suite': 'gpu', 'env': doubles_env},
    'gpu_reserve': {'sources': files('reserve.c'), 'suite': 'gpu', 'env': doubles_env},
    'gpu_faults': {'sources': files('faults.c'), 'suite': 'gpu', 'env': doubles_env},
  }
endif
