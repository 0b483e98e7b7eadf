"""Raw input to features: media decoding, one file per extractor, and the cache."""
