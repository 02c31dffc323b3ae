foreach name : ['__init__.py', '_boxes.py', '_choosing.py', '_drafts.py', '_manifests.py',
                '_trees.py', '_versions.py', '_writers.py']
  filesystem.copyfile(name)
  python.install_sources(is_wheel ? name : [], subdir: 'tensorfs/_weights')
endforeach
