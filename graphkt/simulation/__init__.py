"""Simulated courses: their configuration, the student model, and a sampler of configurations."""
