foreach name : ['__init__.py', '_processes.py', '_pytrees.py', '_reading.py', '_writing.py']
  filesystem.copyfile(name)
  python.install_sources(is_wheel ? name : [], subdir: 'tensorfs/jax')
endforeach
