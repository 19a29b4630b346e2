"""Priors and update rules, and the training step that joins them. A recipe in conf/method picks one of each."""

from priorloop.methods.conjugate import ClosedForm, ConjugatePrior
from priorloop.methods.descent import Adam, Momentum, ScaledDescent, VariationalDescent, optimizer
from priorloop.methods.kron import BatchScaledMomentum, KroneckerPrior
from priorloop.methods.kron_online import LimitedDescent, OnlineKroneckerPrior
from priorloop.methods.learner import Learner
from priorloop.methods.mesu import Metaplasticity
from priorloop.methods.parts import Prior, Step, Update
from priorloop.methods.quadratic import (
    ElasticPrior,
    OnlineElasticPrior,
    QuadraticPrior,
    SynapticPrior,
    WeightDecay,
    elastic_prior,
)
from priorloop.methods.variational import GaussianPrior, MixturePrior, variational_prior

__all__ = [
    "Adam",
    "BatchScaledMomentum",
    "ClosedForm",
    "ConjugatePrior",
    "ElasticPrior",
    "GaussianPrior",
    "KroneckerPrior",
    "Learner",
    "LimitedDescent",
    "Metaplasticity",
    "MixturePrior",
    "Momentum",
    "OnlineElasticPrior",
    "OnlineKroneckerPrior",
    "Prior",
    "QuadraticPrior",
    "ScaledDescent",
    "Step",
    "SynapticPrior",
    "Update",
    "VariationalDescent",
    "WeightDecay",
    "elastic_prior",
    "optimizer",
    "variational_prior",
]
