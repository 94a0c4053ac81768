program_deps = [gradcut_dep, fmt_dep]
program_include = include_directories('.')

workloads = static_library(
  'workloads',
  'tool/workloads.cpp',
  include_directories: program_include,
  dependencies: gradcut_dep,
)

gradcut_tool = executable(
  'gradcut',
  files(
    'tool/bench.cpp',
    'tool/convert.cpp',
    'tool/dump.cpp',
    'tool/inspect.cpp',
    'tool/main.cpp',
    'tool/model.cpp',
    'tool/run.cpp',
    'tool/tensor_files.cpp',
  ),
  link_with: workloads,
  include_directories: program_include,
  cpp_args: '-DGRADCUT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: program_deps + [dependency('CLI11', include_type: 'system')],
)

examples = []
foreach name : ['convolution', 'custom_op', 'fashion_mnist', 'fine_tune', 'gpt', 'host_loss', 'physics']
  examples += executable(name, 'examples' / name + '.cpp', dependencies: gradcut_dep)
endforeach

executable(
  'runtime_benchmarks',
  'benchmarks/runtime.cpp',
  include_directories: program_include,
  dependencies: program_deps,
)

executable(
  'gemm_benchmarks',
  'benchmarks/gemm.cpp',
  include_directories: program_include,
  dependencies: program_deps + [meson.get_compiler('cpp').find_library('dl', required: false)],
)
