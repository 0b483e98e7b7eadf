"""Fitting a lexicon: penalised logistic regression on which tokens a text has, each scaled by its rarity (tf-idf)."""

import numpy as np
import torch
import torch.nn.functional as F

from tenor.extractors.text.backbone import Updates
from tenor.extractors.text.lexicon import EVIDENCE, TOKENS
from tenor.nn import hurdle

_LEAST_TEXTS = 3  # a token that fewer have is left out
_TYPICAL_RARITY = 6.0  # as log(texts / texts with the token), in a large corpus
_PENALTY = 1 / 8


def fit_lexicon(texts: list[list[int]], targets: hurdle.Targets, share: float) -> Updates:
    """Its evidence is multiplied by `share`, since the encoder knows much of the same."""
    from scipy import optimize, sparse  # here, since every command imports this module

    distinct = [np.unique(tokens) for tokens in texts]
    sizes = np.array([len(tokens) for tokens in distinct])
    tokens, columns, counts = np.unique(np.concatenate(distinct), return_inverse=True, return_counts=True)
    kept = counts >= _LEAST_TEXTS
    if not kept.any():
        return {}
    rarity = (1 + np.log(len(texts) / counts)) / _TYPICAL_RARITY
    values = rarity[columns] / np.sqrt(sizes).repeat(sizes)
    design = sparse.csr_array((values, columns, np.append(0, sizes.cumsum())))[:, kept]
    chances, log_priors = targets.chances.cpu().double(), targets.log_priors.cpu().double()

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        bias, weights = flat[:2], flat[2:].reshape(-1, 2)
        evidence = torch.from_numpy(design @ weights + bias).requires_grad_()
        loss = F.cross_entropy(hurdle.log_chances(evidence) + log_priors, chances, reduction="sum")
        slopes = torch.autograd.grad(loss, evidence)[0].numpy()
        gradient = np.append(slopes.sum(0), design.T @ slopes + 2 * _PENALTY * weights)
        return loss.item() + _PENALTY * np.square(weights).sum(), gradient

    start = np.zeros(2 + 2 * kept.sum())
    fitted = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x
    evidence = share * rarity[kept, None] * fitted[2:].reshape(-1, 2)
    return {TOKENS: tokens[kept].astype(np.int32), EVIDENCE: evidence.astype(np.float16)}
