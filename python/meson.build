nanobind = run_command(
  python,
  '-c',
  'import nanobind; print(nanobind.__path__[0])',
  check: true,
).stdout().strip()
nanobind_dep = declare_dependency(
  compile_args: ['-isystem' + nanobind / 'include', '-isystem' + nanobind / 'ext/robin_map/include'],
  dependencies: python.dependency().as_system(),
)
nanobind_library = static_library(
  'nanobind',
  nanobind / 'src/nb_combined.cpp',
  dependencies: nanobind_dep,
  cpp_args: ['-fno-strict-aliasing', '-w'],
  gnu_symbol_visibility: 'hidden',
)

subdir('gradcut')

if is_wheel
  # The wheel carries each library that a Linux may lack, under its soname, with its licence.
  found = run_command(python, files('carried.py'), meson.current_build_dir(), cpp.cmd_array(), check: true)
  install_data(found.stdout().strip().split('\n'), install_dir: package_dir)
endif
