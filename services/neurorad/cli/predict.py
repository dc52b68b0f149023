"""`neurorad predict`."""

from pathlib import Path
from typing import Annotated

import typer

from neurorad.core.errors import InputError


def predict(
    flair: Annotated[
        Path | None, typer.Option(help="NIfTI or NRRD file; or a folder or zip of DICOM or pictures.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="A drawn mask, to use in place of the segmenter.")] = None,
    spacing: Annotated[
        str | None,
        typer.Option(
            metavar="WxHxD", help="For pictures: pixel size and slice distance in mm, as 0.9x0.9x6."
        ),
    ] = None,
    slice_order: Annotated[
        str | None, typer.Option(help="For pictures: foot-to-head or head-to-foot, as their numbers rise.")
    ] = None,
    cohort: Annotated[
        Path | None, typer.Option(help="CSV or xlsx with id, flair, and any mask and clinical columns.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A bundle's name or folder; flair-lesions, or the server's default.")
    ] = None,
    clinical: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Such as age=54 or c3=126mg/dL; repeatable."),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A gateway (http:// or grpc://); its token is NEURORAD_TOKEN."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Folder for result.json, mask.nii.gz and report.html.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Find and measure the lesions of a scan or a cohort, with a risk if the model gives one."""
    if (flair is None) == (cohort is None):
        raise InputError("Give either --flair or --cohort.")
    if cohort and (mask or clinical or spacing or slice_order):
        raise InputError(
            "A cohort's masks, clinical values, spacing and slice order are columns of its table; leave "
            "those options out."
        )
    values = _clinical(clinical or [])

    from neurorad.cli.output import make_folder, print_json, print_result
    from neurorad.cli.prediction import Predictor
    from neurorad.core.layout import Layout

    # A cohort keeps the cores busy with a case each.
    predictor = Predictor.open(model, server, threads=1 if cohort else 0)
    if out:
        make_folder(out)
    if cohort:
        predictor.run_cohort(cohort, out, json)
    elif flair:
        result, report = predictor.run(flair, mask, values, out, Layout.parse(spacing, slice_order))
        if json:
            print_json(result.to_dict())
        else:
            print_result(result, report)


def _clinical(pairs: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise InputError("--clinical takes a name and a value, such as age=54.")
        if values.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice with different values; give it once.")
    return values
