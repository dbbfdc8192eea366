"""The MCD and its search, and projection outlyingness."""
