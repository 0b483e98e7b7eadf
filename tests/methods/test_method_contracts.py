"""Every entry of METHODS keeps the contracts that an author's own method is held to."""

from functools import cache

import pytest
from synthetic import small_settings

from tenor.methods import METHODS, find_method, name_of
from tenor.testing.method_contracts import METHOD_CONTRACTS, MethodTrial

pytestmark = pytest.mark.parametrize("method", METHODS)


@cache
def trial(method):
    return MethodTrial(find_method(method), small_settings(method))


@pytest.mark.parametrize("contract", METHOD_CONTRACTS, ids=lambda contract: contract.__name__)
def test_contract(method, contract):
    contract(trial(method))


def test_its_file_loads_by_name_alone(method):
    assert name_of(find_method(method)) == trial(method).model().describe()["method"] == method
