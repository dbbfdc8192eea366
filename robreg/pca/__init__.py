"""Robust principal components."""
