"""The default method: a ridge regression per modality, fused by precision."""
