import pytest

from streambayes.models import Bernoulli
from streambayes.models.registry import MODELS
from streambayes.testing import check_model
from tests.support.places import example_models

EXAMPLES = example_models()
WITHOUT_PRIORS = {
    "poisson": {"type": "poisson"},
    "exponential": {"type": "exponential"},
    "known-noise": {"type": "normal", "noise_sd": 2},
    "mvnormal": {"type": "mvnormal", "size": 3},
}


@pytest.mark.parametrize("name", EXAMPLES | WITHOUT_PRIORS)
def test_model_conforms(name):
    check_model((EXAMPLES | WITHOUT_PRIORS)[name])


def test_every_model_has_an_example_config():
    assert {model["type"] for model in EXAMPLES.values()} == set(MODELS)


def test_the_check_catches_a_summary_that_depends_on_the_batch():
    class Leaky(Bernoulli):
        def summarise(self, states):
            return super().summarise(states) | {"leak": states[:, 0] - states[:, 0].mean()}

    with pytest.raises(AssertionError, match="leak"):
        check_model(Leaky())
