"""Partial least squares, classical and robust."""
