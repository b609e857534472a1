"""Hidden Markov models."""

from streambayes.models.hmm.model import Hmm

__all__ = ["Hmm"]
