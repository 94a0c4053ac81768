stand_in_driver = shared_library(
  'cuda',
  files('driver.cpp', 'machine.cpp', 'modules.cpp', 'threads.cpp'),
  include_directories: test_include,
  dependencies: [cuda_dep, threads_dep, dependency('boost', modules: 'context', include_type: 'system')],
  soversion: '1',
)
stand_in_cublas = shared_library(
  'cublas',
  ['cublas.cpp', '../../../../../src/base/float_format.cpp'],
  include_directories: [test_include, public_include],
  dependencies: cuda_dep,
  link_with: stand_in_driver,
  soversion: cuda_major,
  override_options: ['optimization=3'],
)
stand_in_device_path = meson.current_build_dir()
