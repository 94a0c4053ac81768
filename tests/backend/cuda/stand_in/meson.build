# The libraries have the real ones' names. The driver and cuBLAS lie apart, so that they can
# also serve beside the real NVRTC.
cuda_major = (cuda_version.to_int() / 1000).to_string()
subdir('device')
stand_in_nvrtc = shared_library(
  'nvrtc',
  'nvrtc.cpp',
  cpp_args: [
    '-DHOST_COMPILER="@0@"'.format(' '.join(cpp.cmd_array())),
    '-DBUILTINS="@0@"'.format(meson.current_source_dir() / 'builtins.hpp'),
  ],
  include_directories: test_include,
  dependencies: cuda_dep,
  soversion: cuda_major,
)
stand_in_path = [stand_in_device_path, meson.current_build_dir()]
