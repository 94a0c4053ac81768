subdir('stand_in')

foreach name : ['compile', 'graphs', 'loading', 'memory', 'table']
  test_programs += {
    'cuda/' + name: executable(
      'cuda_' + name,
      name + '_test.cpp',
      include_directories: test_include,
      dependencies: test_deps + [cuda_dep],
      link_with: [support, test_main, workloads],
      override_options: quick_build,
    ),
  }
endforeach

cuda_libraries = cuda_home / (cuda_home == '/usr' ? get_option('libdir') : 'lib64')
cuda_env = test_env + {
  'GRADCUT_CUDA_CACHE': meson.current_build_dir() / 'cache',
  'GRADCUT_CUDA_STUB': cuda_libraries / 'stubs/libcuda.so',
  'GRADCUT_REAL_CUBLAS': cuda_libraries / 'libcublas.so',
  'CUDA_HOME': cuda_home,
}
stand_in_env = cuda_env + {'LD_LIBRARY_PATH': ':'.join(stand_in_path)}
stand_ins = [stand_in_driver, stand_in_nvrtc, stand_in_cublas]

# What `scripts/gpu-check` runs on a real GPU too. Tests of other suites take the GPU as their default device.
on_any_gpu = []
foreach line : fs.read('on_any_gpu.txt').strip().split('\n')
  if not line.startswith('#')
    test(
      line.replace('/', ' '),
      test_programs[line],
      suite: 'cuda',
      env: stand_in_env + {'GRADCUT_DEVICE': 'cuda'},
      depends: stand_ins,
      priority: line == 'cuda/table' ? 1 : 0,
      timeout: 1800,
    )
    on_any_gpu += test_programs[line]
  endif
endforeach
alias_target('gpu_tests', on_any_gpu, gradcut_tool)

test(
  'loading',
  test_programs['cuda/loading'],
  suite: 'cuda',
  env: stand_in_env,
  depends: stand_ins + [gradcut_tool],
  timeout: 300,
)
foreach architecture : ['80', '90']
  test(
    'compile for sm_' + architecture,
    test_programs['cuda/compile'],
    suite: 'cuda',
    env: cuda_env + {
      'LD_LIBRARY_PATH': stand_in_device_path,
      'GRADCUT_STAND_IN_ARCHITECTURE': architecture,
    },
    depends: [stand_in_driver, stand_in_cublas],
    priority: 1,
    timeout: 1800,
  )
endforeach
