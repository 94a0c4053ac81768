units += {
  'autodiff': files(
    'backprop.cpp',
    'control_gradient.cpp',
    'custom_gradient.cpp',
    'derivatives.cpp',
    'max_flow.cpp',
    'phases.cpp',
    'save_policy.cpp',
    'segments.cpp',
    'slice_gradients.cpp',
    'split.cpp',
    'variables.cpp',
    'zero_seeds.cpp',
  ),
}
