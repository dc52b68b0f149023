"""The models that a lesion study compares."""

from collections.abc import Callable
from functools import partial

from torch import nn

from neurorad.features.names import LOCATION_NAMES, RADIOMIC_NAMES
from neurorad.training.baselines import PENALTIES, fit_ridge
from neurorad.training.classifier import Candidate, Fit
from neurorad.training.fitting import fit_networks
from neurorad.training.fusion import CrossAttention, GatedFusion, backbone, two_branches
from neurorad.training.recipe import ClassifierRecipe


def lesion_candidates(recipe: ClassifierRecipe) -> list[Candidate]:
    """Return the recipe's models, less those that need a clinical variable where it has none."""
    texture, place = tuple(RADIOMIC_NAMES), tuple(LOCATION_NAMES)
    clinical = tuple(variable.name for variable in recipe.clinical)
    every, sources = (
        texture + place + clinical,
        "radiomics and location" + ", with clinical values" * bool(clinical),
    )

    def network(make: Callable[..., nn.Module], *groups: tuple[str, ...]) -> tuple[tuple[str, ...], Fit]:
        return sum(groups, ()), partial(fit_networks, partial(make, *map(len, groups)), recipe)

    known: dict[str, tuple[str, tuple[str, ...], Fit]] = {
        "A": ("a perceptron on radiomics", *network(backbone, texture)),
        "B": ("two branches on radiomics and location", *network(two_branches, texture, place)),
        "C": (
            "cross-attention from radiomics to clinical values, with the radiomic embedding as a residual",
            *network(CrossAttention, texture, clinical),
        ),
        "C-literal": (
            "cross-attention as published, without that residual, so that radiomics cannot affect it",
            *network(partial(CrossAttention, residual=False), texture, clinical),
        ),
        "D": (f"gated fusion of {sources}", *network(GatedFusion, texture, place, clinical)),
        "logistic": (
            f"ridge logistic regression on {sources}, its penalty set by marginal likelihood",
            every,
            partial(fit_ridge, PENALTIES),
        ),
        "clinical": ("logistic regression on clinical values alone", clinical, partial(fit_ridge, [1.0])),
    }
    return [
        Candidate(name, *known[name], eligible=name in recipe.choose_from, explained=name in tuple("ABCD"))
        for name in recipe.runnable_models
    ]
