sources += files(
  'attributes.cpp',
  'blocks.cpp',
  'cost.cpp',
  'faults.cpp',
  'graph.cpp',
  'interface.cpp',
  'print.cpp',
  'program.cpp',
  'rewrite.cpp',
  'scopes.cpp',
  'structure.cpp',
  'verify.cpp',
)
