"""The gateway for `bentoml build` and `bentoml serve`, set up by the NEURORAD_* variables."""

import sys
from pathlib import Path

# A Bento holds the source tree and not an installed package.
sys.path.insert(0, str(Path(__file__).parents[1] / "services"))

from neurorad.gateway.access.gate import Gate
from neurorad.gateway.service import Service
from neurorad.rpc.logs import configure_logging
from neurorad.settings import Settings

settings = Settings.load()


class Exposed(Service):
    async def start(self) -> None:
        """Insist on tokens: BentoML opens the REST port itself, by default on every address."""
        exposed = settings.model_copy(update={"host": "BentoML's address"})
        self._gateway.gate = Gate(exposed, self._gateway.store)
        configure_logging("gateway", settings.log_level, settings.log_format)
        await super().start()


gateway = Exposed(settings).bento()
