"""Starting a model from a teacher: a rule, saved episodes or a Minari dataset."""
