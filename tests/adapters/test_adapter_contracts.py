"""Every entry of ADAPTERS keeps the contracts that an author's own adapter is held to."""

import pytest
from synthetic import make_store

from tenor.adapters import ADAPTERS
from tenor.testing.adapter_contracts import ADAPTER_CONTRACTS, SOURCES, AdapterTrial


@pytest.mark.parametrize("contract", ADAPTER_CONTRACTS, ids=lambda contract: contract.__name__)
@pytest.mark.parametrize("method", SOURCES)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_contract(adapter, method, contract):
    contract(AdapterTrial(adapter, {}, method))


@pytest.mark.parametrize("adapter", ["casp", "gc"])
def test_a_contrastive_adapter_moves_even_a_network_without_dropout(adapter):
    trial, store = AdapterTrial(adapter, {}, "experts"), make_store(80, seed=7)
    assert not trial.adapt(store).predict(store)["score"].equals(trial.source().predict(store)["score"])
