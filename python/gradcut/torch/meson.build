package_files = [
  '__init__.py',
  '_aliases.py',
  '_backend.py',
  '_call.py',
  '_export.py',
  '_export_tracing.py',
  '_graphs.py',
  '_joint.py',
  '_layers.py',
  '_lowering.py',
  '_node.py',
  '_report.py',
  '_sizes.py',
  '_translate.py',
  '_wrap.py',
]
foreach name : package_files
  configure_file(input: name, output: name, copy: true)
endforeach
if is_wheel
  install_data(package_files, install_dir: package_dir / 'torch')
endif
subdir('_rules')
