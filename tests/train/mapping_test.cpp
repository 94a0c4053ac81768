// From data files to a model's inputs and a target.
