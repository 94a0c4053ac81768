package_files = [
  '__init__.py',
  'creation.py',
  'elementwise.py',
  'indexing.py',
  'layers.py',
  'norms.py',
  'random.py',
  'reductions.py',
  'shapes.py',
  'strides.py',
  'windows.py',
]
foreach name : package_files
  configure_file(input: name, output: name, copy: true)
endforeach
if is_wheel
  install_data(package_files, install_dir: package_dir / 'torch/_rules')
endif
