"""The rule that decides which rows a default fit believes."""
