"""What an action space declares, and its flat encoding. None of it changes from step to step."""
