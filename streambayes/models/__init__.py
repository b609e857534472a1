"""The models. Each class is imported on first use: `from streambayes.models import Normal`."""

from typing import TYPE_CHECKING, Any

from streambayes.models.base import Model as Model
from streambayes.models.registry import MODELS, VARIANTS, model_class

if TYPE_CHECKING:
    from streambayes.models.angle import Angle as Angle
    from streambayes.models.arrivals import Arrivals as Arrivals
    from streambayes.models.auto.model import Auto as Auto
    from streambayes.models.beta import Bernoulli as Bernoulli
    from streambayes.models.beta import Binomial as Binomial
    from streambayes.models.changepoint import ChangePoint as ChangePoint
    from streambayes.models.dirichlet import Categorical as Categorical
    from streambayes.models.dirichlet import Multinomial as Multinomial
    from streambayes.models.exponential import Exponential as Exponential
    from streambayes.models.grid import Grid as Grid
    from streambayes.models.hmm import Hmm as Hmm
    from streambayes.models.hypotheses import Hypotheses as Hypotheses
    from streambayes.models.kalman import Kalman as Kalman
    from streambayes.models.lifetimes import GammaDurations as GammaDurations
    from streambayes.models.lifetimes import Weibull as Weibull
    from streambayes.models.lognormal import Lognormal as Lognormal
    from streambayes.models.mvnormal import MvNormal as MvNormal
    from streambayes.models.negative_binomial import Geometric as Geometric
    from streambayes.models.negative_binomial import NegativeBinomial as NegativeBinomial
    from streambayes.models.normal import Normal as Normal
    from streambayes.models.open_labels import OpenCategorical as OpenCategorical
    from streambayes.models.pareto import Pareto as Pareto
    from streambayes.models.poisson import Poisson as Poisson
    from streambayes.models.regression import Regression as Regression
    from streambayes.models.spread import Spread as Spread
    from streambayes.models.uniform import Uniform as Uniform


def __getattr__(name: str) -> Any:
    for type_name, place in MODELS.items():
        if place.endswith(f".{name}"):
            return model_class(type_name)
    for type_name, (setting, place) in VARIANTS.items():
        if place.endswith(f".{name}"):
            return model_class(type_name, [setting])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
