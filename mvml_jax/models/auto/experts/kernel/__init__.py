"""The kernel expert. `expert.py` has the order of its steps."""
