"""From tables and formulas to arrays of numbers."""
