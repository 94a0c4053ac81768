sources += files(
  'boundary.cpp',
  'functions.cpp',
  'models.cpp',
  'settings.cpp',
  'tensors.cpp',
  'training.cpp',
)
