// Calls whose obvious meaning must be their meaning, or an error.
