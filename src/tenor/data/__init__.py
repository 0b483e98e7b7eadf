"""Stores, batches and the readers of users' files."""
