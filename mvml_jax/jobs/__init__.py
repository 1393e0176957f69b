"""A job's folder, lock, signals, progress and runtime."""
