# Tests are compiled without optimisation: the time goes into the library.
quick_build = ['optimization=0']
# doctest is one header, and Debian's package has no pkg-config file for it.
meson.get_compiler('cpp').has_header('doctest/doctest.h', required: true)
test_deps = [gradcut_dep, fmt_dep, threads_dep]
test_include = [include_directories('.'), private_include, program_include]

support = static_library(
  'support',
  files(
    'support/exported_cases.cpp',
    'support/fast_paths.cpp',
    'support/merged_cases.cpp',
    'support/models.cpp',
    'support/op_cases.cpp',
    'support/op_inputs.cpp',
    'support/op_layer_cases.cpp',
    'support/programs.cpp',
    'support/random_programs.cpp',
    'support/support.cpp',
    'support/training.cpp',
  ),
  include_directories: test_include,
  dependencies: test_deps,
  override_options: get_option('optimization') == '0' ? [] : ['optimization=1'],
)
test_main = static_library(
  'test_main',
  'support/main.cpp',
  dependencies: test_deps,
  override_options: quick_build,
)

# Each file is a test of its own, in the suite that its folder names.
test_files = [
  'backend/cpu',
  'backend/fast_paths',
  'base/dim',
  'base/tensor',
  'c/api',
  'cli/examples',
  'cli/inspect',
  'cli/limits',
  'cli/models',
  'cli/tool',
  'distributed/ranks',
  'docs/reference',
  'fine_tuning/head',
  'fine_tuning/job',
  'fine_tuning/objective',
  'frontend/control',
  'frontend/hooks',
  'frontend/modules',
  'frontend/number_formats',
  'frontend/operators',
  'frontend/surprises',
  'frontend/trace',
  'inspect/check',
  'inspect/explain',
  'io/changing',
  'io/locale',
  'io/numpy',
  'io/program_file',
  'io/replacing',
  'io/tensor_files',
  'ir/program',
  'onnx/composites',
  'onnx/export',
  'onnx/files',
  'onnx/import',
  'onnx/training',
  'onnx/weights',
  'ops/table',
  'ops/values',
  'passes/attention',
  'passes/autocast',
  'passes/gradients',
  'passes/manager',
  'passes/random_programs',
  'passes/regrouping',
  'passes/split',
  'plan/arena',
  'plan/bands',
  'release/files',
  'runtime/absent_seeds',
  'runtime/call_boundary',
  'runtime/checked',
  'runtime/custom_op',
  'runtime/ending_early',
  'runtime/guest',
  'runtime/hooks',
  'runtime/profile',
  'runtime/scopes',
  'runtime/shared_state',
  'runtime/threads',
  'train/checkpoint',
  'train/commands',
  'train/data',
  'train/loop',
  'train/mapping',
  'train/numerics',
  'train/optimisers',
  'train/step_options',
]

# These replace the allocator, and so does each sanitizer.
if get_option('b_sanitize') == 'none'
  test_files += ['runtime/allocation', 'runtime/allocation_failure']
endif

if mpi_dep.found()
  test_files += 'distributed/mpi'
endif

test_env = {
  'GRADCUT_PROGRAMS': meson.project_build_root() / 'programs',
  'GRADCUT_SOURCE': meson.project_source_root(),
}
programs_of_suite = {
  'cli': [gradcut_tool] + examples,
  'distributed': [gradcut_tool] + mpi_modules,
  'train': [gradcut_tool],
}
# The files are compiled as one target, so that they can share a precompiled header.
test_sources = []
foreach file : test_files
  test_sources += file + '_test.cpp'
endforeach
test_objects = static_library(
  'cases',
  test_sources,
  cpp_pch: 'support/pch/common.hpp',
  include_directories: test_include,
  dependencies: test_deps,
  override_options: quick_build,
  build_by_default: false,
)
test_programs = {}
foreach file : test_files
  suite = file.split('/')[0]
  name = file.split('/')[1]
  test_programs += {
    file: executable(
      suite + '_' + name,
      objects: test_objects.extract_objects(file + '_test.cpp'),
      dependencies: test_deps + (name == 'guest' ? [dependency('tbb')] : []),
      link_with: [support, test_main],
    ),
  }
  test(
    name,
    test_programs[file],
    suite: suite,
    env: test_env,
    depends: programs_of_suite.get(suite, []),
    timeout: 1800,
  )
endforeach

subdir('fuzz')
subdir('release')

# The sanitizers cannot follow the stand-in's fibres.
if has_cuda and get_option('b_sanitize') == 'none'
  subdir('cuda')
endif

doc_examples = custom_target(
  input: files(
    '../README.md',
    '../docs/calls.md',
    '../docs/control.md',
    '../docs/cuda.md',
    '../docs/data.md',
    '../docs/dtypes.md',
    '../docs/fine_tuning.md',
    '../docs/inspecting.md',
    '../docs/memory.md',
    '../docs/modules.md',
    '../docs/onnx.md',
    '../docs/passes.md',
    '../docs/programs.md',
    '../docs/training.md',
    '../docs/tutorial.md',
  ),
  output: 'doc_examples.cpp',
  command: [find_program('python3'), files('docs/extract.py'), '@OUTPUT@', '@INPUT@'],
)
test(
  'examples',
  executable(
    'docs_examples',
    doc_examples,
    cpp_args: '-Wno-unused-variable',
    include_directories: test_include,
    dependencies: test_deps,
    link_with: [support, test_main],
    override_options: quick_build,
  ),
  suite: 'docs',
)

op_timing = executable(
  'op_timing',
  'ops/timing.cpp',
  include_directories: test_include,
  dependencies: test_deps,
  link_with: support,
)
benchmark('op_timing', op_timing, timeout: 900)

# The other half of `scripts/test --oracle`.
executable(
  'oracle_runner',
  files('oracle/cases.cpp', 'oracle/runner.cpp'),
  include_directories: test_include,
  dependencies: gradcut_dep,
  link_with: workloads,
  override_options: quick_build,
  build_by_default: false,
)

executable(
  'oracle_exports',
  'oracle/exports.cpp',
  include_directories: test_include,
  dependencies: test_deps,
  link_with: support,
  override_options: quick_build,
  build_by_default: false,
)

executable(
  'oracle_optimisers',
  'oracle/optimisers.cpp',
  dependencies: gradcut_dep,
  override_options: quick_build,
  build_by_default: false,
)

# For `scripts/conformance`.
executable(
  'differences',
  'conformance/differences.cpp',
  include_directories: test_include,
  dependencies: test_deps,
  override_options: quick_build,
  build_by_default: false,
)

test(
  'truth',
  find_program('python3'),
  args: [files('frontend/truth_test.py'), meson.project_source_root() / 'include']
  + meson.get_compiler('cpp').cmd_array(),
  suite: 'frontend',
  timeout: 300,
)

test(
  'report',
  find_program('python3'),
  args: [files('cli/report_test.py'), gradcut_tool],
  env: {'PYTHONPATH': meson.project_source_root() / 'scripts/lib', 'PYTHONDONTWRITEBYTECODE': '1'},
  suite: 'cli',
  timeout: 300,
)

if get_option('b_sanitize') == 'none'
  test(
    'consumers',
    find_program('python3'),
    args: [files('install/install_test.py'), meson.project_build_root()],
    env: {'PYTHONDONTWRITEBYTECODE': '1'},
    depends: [gradcut_library, gradcut_tool, mpi_modules],
    suite: 'install',
    timeout: 600,
  )
  # It is compiled here too, for the compiler's warnings and the linter.
  executable('consumer', 'install/consumer/tune.cpp', dependencies: gradcut_shared_dep, override_options: quick_build)
endif

if is_variable('python')
  test(
    'pytest',
    python,
    args: ['-B', '-m', 'pytest', '-q', '-p', 'no:cacheprovider', meson.current_source_dir() / 'python'],
    env: {'PYTHONPATH': meson.project_build_root() / 'python'},
    depends: python_package,
    suite: 'python',
    timeout: 600,
  )
endif
