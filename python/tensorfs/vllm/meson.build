foreach name : ['__init__.py', '_layout.py', '_loader.py', '_messages.py',
                '_scheduler.py', '_served.py', '_updates.py', '_weights.py', '_worker.py',
                'connector.py', 'trainer.py']
  filesystem.copyfile(name)
  python.install_sources(is_wheel ? name : [], subdir: 'tensorfs/vllm')
endforeach
