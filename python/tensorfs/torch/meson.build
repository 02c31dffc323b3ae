foreach name : ['__init__.py', '_destinations.py', '_lazy.py', '_parts.py', '_pieces.py',
                '_placements.py', '_reading.py', '_rendezvous.py', '_sharing.py', '_store.py',
                '_writing.py']
  filesystem.copyfile(name)
  python.install_sources(is_wheel ? name : [], subdir: 'tensorfs/torch')
endforeach
