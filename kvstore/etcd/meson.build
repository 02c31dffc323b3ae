etcd_sources = files('address.c', 'client.c', 'http.c', 'json.c', 'keys.c')
