"""Tools that take an env, a model or a rule: check, explain, pretrain and trace."""
