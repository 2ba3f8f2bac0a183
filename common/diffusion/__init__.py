"""Variance-preserving noise schedules and their solvers, for both diffusion models."""
