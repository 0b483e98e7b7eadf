"""Errors, files, devices, progress, processes and clusters."""
