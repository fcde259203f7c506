"""One run of ``train``: its folder, its autosaves, and stopping and resuming it."""
