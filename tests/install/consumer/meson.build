project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

# It is found through pkg-config, or else built from subprojects/gradcut.
executable('tune', 'tune.cpp', dependencies: dependency('gradcut'))
