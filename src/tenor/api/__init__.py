"""The public functions, `Model` and `Stream`: from any input to a model's features."""
