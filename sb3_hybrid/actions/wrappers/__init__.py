"""Making envs acceptable to SB3, and their observations acceptable to a model."""
