# `v1` holds the files that the first release wrote, programs that use its API, and the lists of what
# its docs promised. Nothing in it is ever edited.
add_languages('c', native: false)
frozen_files = meson.current_source_dir() / 'v1/files'

foreach language : ['c', 'cpp']
  test(
    'v1 program.' + language,
    executable('v1_' + language, 'v1/program.' + language, dependencies: gradcut_shared_dep, override_options: quick_build),
    args: [frozen_files, meson.current_build_dir()],
    suite: 'release',
    timeout: 300,
  )
endforeach
if not meson.is_cross_build()
  test(
    'v1 commands.sh',
    find_program('sh'),
    args: [files('v1/commands.sh'), gradcut_tool, frozen_files],
    suite: 'release',
    timeout: 300,
  )
endif

if is_variable('python')
  with_package = {
    'env': {'PYTHONPATH': meson.project_build_root() / 'python'},
    'depends': python_package,
    'suite': 'release',
  }
  test('v1 program.py', python, args: ['-B', files('v1/program.py'), frozen_files], kwargs: with_package)
  test(
    'surface',
    python,
    args: ['-B', files('surface_test.py'), gradcut_tool, gradcut_shared, meson.get_compiler('cpp').cmd_array()],
    timeout: 300,
    kwargs: with_package,
  )
endif

executable(
  'write_files',
  'write_files.cpp',
  include_directories: test_include,
  dependencies: test_deps,
  link_with: [support, test_main],
  override_options: quick_build,
  build_by_default: false,
)
