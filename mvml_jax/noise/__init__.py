"""What the given labels say of the truth."""
