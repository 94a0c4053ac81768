program_deps = [gradcut_dep, fmt_dep]
program_include = include_directories('.')

gradcut_tool = executable(
  'gradcut',
  files('tool/bench.cpp', 'tool/dump.cpp', 'tool/main.cpp', 'tool/workloads.cpp'),
  include_directories: program_include,
  cpp_args: '-DGRADCUT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: program_deps + [dependency('CLI11', include_type: 'system')],
)

fashion_mnist = executable('fashion_mnist', 'examples/fashion_mnist.cpp', dependencies: gradcut_dep)

executable(
  'runtime_benchmarks',
  'benchmarks/runtime.cpp',
  include_directories: program_include,
  dependencies: program_deps,
)
