"""`neurorad doctor`."""

import typer

from neurorad.cli.serve import Config, DataDir, SendTo


def doctor(send_to: SendTo = None, data_dir: DataDir = None, config: Config = None) -> None:
    """Check the models, GPU, disk, job store, certificates, each PACS and FHIR. Exits with 1 if one fails.

    No patient is asked for, and no patient data is shown.
    """
    from neurorad.gateway.checks import checks
    from neurorad.settings import Settings

    failed = False
    for name, verdict, sentence in checks(Settings.load(config, data_dir=data_dir, send_to=send_to or None)):
        print(f"{verdict:<7}  {name}: {sentence}", flush=True)
        failed |= verdict == "FAILED"
    raise typer.Exit(int(failed))
