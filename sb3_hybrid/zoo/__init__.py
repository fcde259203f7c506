"""The launcher over rl_zoo3. Its interface is the ``sb3-hybrid`` command; nothing here is public."""
