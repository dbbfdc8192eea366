"""Sliced inverse regression, classical and robust."""
