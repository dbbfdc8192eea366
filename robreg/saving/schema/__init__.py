"""What is stored of each record, and the steps up from earlier versions of the format.

Each module has ``STEPS``: by version, a function that changes the whole plain state of that
version, in place, into that of the next.
"""
