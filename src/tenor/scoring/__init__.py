"""A trained model: the scorer, its calibration, correction and source profile, and its files."""
