"""The distribution over hybrid actions, and the losses: values and pure functions on tensors."""
