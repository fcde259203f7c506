"""Acting and updating by autograd. A backend is given a policy and settings, never a model."""
