"""Dimension reduction and regression that outliers cannot mislead."""
