"""Priors, update rules and losses, and the learner that joins them. A recipe in conf/method picks one of each."""

from priorloop.methods.conjugate import ClosedForm, ConjugatePrior
from priorloop.methods.descent import Adam, Momentum, ScaledDescent, VariationalDescent, optimizer
from priorloop.methods.evidence import EvidencePrior, kronecker_prior
from priorloop.methods.gpm import ProjectionPrior
from priorloop.methods.kron import BatchScaledMomentum, KroneckerPrior
from priorloop.methods.kron_online import LimitedDescent, OnlineKroneckerPrior
from priorloop.methods.learner import Learner
from priorloop.methods.losses import Distillation, Likelihood, cross_entropy
from priorloop.methods.mesu import Metaplasticity
from priorloop.methods.parts import Loss, Prior, Step, Update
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
    "Distillation",
    "ElasticPrior",
    "EvidencePrior",
    "GaussianPrior",
    "KroneckerPrior",
    "Learner",
    "Likelihood",
    "LimitedDescent",
    "Loss",
    "Metaplasticity",
    "MixturePrior",
    "Momentum",
    "OnlineElasticPrior",
    "OnlineKroneckerPrior",
    "Prior",
    "ProjectionPrior",
    "QuadraticPrior",
    "ScaledDescent",
    "Step",
    "SynapticPrior",
    "Update",
    "VariationalDescent",
    "WeightDecay",
    "cross_entropy",
    "elastic_prior",
    "kronecker_prior",
    "optimizer",
    "variational_prior",
]
