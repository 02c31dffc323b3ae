watching_sources = files('exporter.c', 'histogram.c', 'inquiry.c', 'meter.c', 'nearest.c')
