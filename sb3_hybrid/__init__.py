"""Hybrid (discrete and continuous) actions for Stable-Baselines3."""
