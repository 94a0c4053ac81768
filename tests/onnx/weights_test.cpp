// Which initialisers are trained, tied and untied, and the patterns that name them.
