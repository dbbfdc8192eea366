"""Tables as text, HTML, LaTeX and CSV."""
