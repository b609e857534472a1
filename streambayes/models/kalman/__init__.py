"""Linear Gaussian state-space models."""

from streambayes.models.kalman.model import Kalman

__all__ = ["Kalman"]
