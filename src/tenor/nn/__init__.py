"""Layers and losses that methods and adapters share."""
