"""Making copies of an env, seeding their episodes, and stepping them here or in worker processes."""
