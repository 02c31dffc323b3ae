foreach name : [
  '__init__.py', '_devices.py', '_matmul.py', '_strided.py', '_terms.py', '_traffic.py',
]
  filesystem.copyfile(name)
  python.install_sources(is_wheel ? name : [], subdir: 'tensorfs/_bench')
endforeach
