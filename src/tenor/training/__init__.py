"""From labels to a scorer: tuning a text encoder, then fitting a method on its features."""
