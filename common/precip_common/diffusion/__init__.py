"""Variance-preserving noise schedules, their solvers and the members' noise."""
