"""The methods that the one loop trains."""
