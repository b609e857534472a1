"""Bayesian linear regression."""

from streambayes.models.regression.model import Regression

__all__ = ["Regression"]
