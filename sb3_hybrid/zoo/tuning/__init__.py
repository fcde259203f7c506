"""``train -optimize``: what to search, and how a trial is scored."""
