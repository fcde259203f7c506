"""What the package stores: each format's version, the names of a run's files, and safe writing."""
