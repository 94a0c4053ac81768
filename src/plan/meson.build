units += {
  'plan': files(
    'arena.cpp',
    'bands.cpp',
    'lower.cpp',
    'print.cpp',
    'reuse.cpp',
    'schedule.cpp',
  ),
}
