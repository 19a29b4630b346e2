"""Every public name says what its arguments are, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import priorloop


@pytest.mark.parametrize("name", priorloop.__all__)
def test_a_public_name_is_documented_and_its_examples_run(name):
    public = getattr(priorloop, name)
    members = vars(public).items() if inspect.isclass(public) else ()
    inherited = {key for base in getattr(public, "__mro__", ())[1:] for key in vars(base)}
    own = [getattr(public, key) for key, _ in members if not key.startswith("_") and key not in inherited]
    for each in (each for each in [public, *own] if each is not None):
        assert each.__doc__, each
        if callable(each) and each not in (priorloop.Model, priorloop.PriorloopError):
            arguments = inspect.signature(each).parameters.keys() - {"self"}
            assert arguments <= set(re.findall(r"\w+", each.__doc__)), each
    runner = doctest.DocTestRunner()
    for examples in doctest.DocTestFinder().find(public):
        runner.run(examples)
    assert ">>>" in public.__doc__
    assert runner.failures == 0
