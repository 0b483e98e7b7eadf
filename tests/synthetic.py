"""Small data sets whose truth is known, and small models of them."""

from functools import cache

import torch

import tenor
from tenor.methods import find_method
from tenor.testing.synthetic import WIDTHS, changed, make_store

__all__ = ["CPU", "WIDTHS", "changed", "make_store", "small_model", "small_settings"]

CPU = torch.device("cpu")


def small_settings(method, **more):
    wanted = {
        "epochs": 2,
        "width": 8,
        "heads": 2,
        "layers": 2,
        "teacher_layers": 2,
        "autoencoders": 2,
        "batch_size": 24,
    }
    known = find_method(method).settings_type.model_fields
    return {key: value for key, value in wanted.items() if key in known} | more


@cache
def small_model(method, task="regression"):
    return tenor.train(make_store(absent=0.1), method=method, task=task, settings=small_settings(method), device="cpu")
