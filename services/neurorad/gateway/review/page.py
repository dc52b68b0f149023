"""The review page: one document with its style and script, which holds no data and loads nothing else."""

from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files

from starlette.responses import HTMLResponse

from neurorad.core.result import NOTICE

_SCRIPTS = ("base.js", "viewer.js", "job.js", "worklist.js")


def page(status: int = 200, headers: Mapping[str, str] | None = None) -> HTMLResponse:
    html, policy = _document()
    own = {"Content-Security-Policy": policy, "Referrer-Policy": "same-origin"}
    return HTMLResponse(html, status, {**own, **(headers or {})})


@cache
def _document() -> tuple[str, str]:
    """Return the page, and a policy under which only its own script runs and no text can become markup."""
    folder = files(__package__)
    style = (folder / "page.css").read_text("utf-8")
    script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    html = (folder / "page.html").read_text("utf-8").replace("{notice}", NOTICE)
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace("</script>", f"{script}</script>")
    style_hash, script_hash = (b64encode(sha256(text.encode()).digest()).decode() for text in (style, script))
    return html, (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
