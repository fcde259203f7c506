"""Evaluating and recording while a model trains."""
