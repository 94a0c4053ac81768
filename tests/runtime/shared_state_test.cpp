// Weights that one thread updates while others read them.
