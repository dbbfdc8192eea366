"""Models and results: formulas, checks, labels and summaries."""
