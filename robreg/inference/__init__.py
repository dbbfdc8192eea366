"""Resampling, intervals, tests for the number of components and cross-validation."""
