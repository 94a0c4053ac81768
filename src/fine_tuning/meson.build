units += {
  'fine_tuning': files(
    'activation_pattern.cpp',
    'data_checks.cpp',
    'final_activation.cpp',
    'fine_tune.cpp',
    'head_choice.cpp',
    'head_in_onnx.cpp',
    'head_in_program.cpp',
    'model_file.cpp',
    'objective.cpp',
    'option_table.cpp',
    'options.cpp',
    'plan_text.cpp',
    'resuming.cpp',
  ),
}
