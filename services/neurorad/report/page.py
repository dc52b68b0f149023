"""Filling an HTML template, and how every report writes numbers."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from neurorad.core.manifest import Pipeline
from neurorad.core.result import NOTICE

TITLES = {Pipeline.LESIONS: "FLAIR lesion report", Pipeline.NETWORKS: "Brain network report"}
_MINUS = "\N{MINUS SIGN}"


def render(template: str, **values: object) -> str:
    """Return a page from `templates/`. Every value is escaped."""
    return _environment().get_template(template).render(notice=NOTICE, **values)


def number(value: float | None) -> str:
    """Return four significant digits, or whole numbers from a thousand to a billion."""
    if value is None:
        return "undefined"
    text = f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"
    return text.replace("-", _MINUS)


def signed(value: float) -> str:
    return f"{value:+z.3f}".replace("-", _MINUS)


def percent(probability: float) -> str:
    """Return one decimal, without rounding anything to a certainty."""
    if not 0.001 <= probability <= 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.1%}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("neurorad.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, signed=signed, percent=percent)
    return environment
