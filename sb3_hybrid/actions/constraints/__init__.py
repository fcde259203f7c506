"""What an env allows on one step. It travels in the observation."""
