"""Filters, tiling and layers, and every form that depends on the backend."""
