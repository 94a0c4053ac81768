project(
  'gradcut',
  'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2'],
)

# A multiply and an add are fused only where a kernel asks for it, so that fusing ops, or changing
# the compiler, does not change the bits of a result.
add_project_arguments('-ffp-contract=off', language: 'cpp')

fs = import('fs')
fmt_dep = dependency('fmt', include_type: 'system')
threads_dep = dependency('threads')

subdir('src')
subdir('programs')
if get_option('tests')
  subdir('tests')
endif
