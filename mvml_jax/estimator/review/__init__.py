"""Reviewing labels: batches of entries for people, the page that shows them, and corrected tables."""
