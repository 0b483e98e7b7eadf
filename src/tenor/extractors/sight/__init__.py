"""Frames and pictures to features."""
