"""Render a Jinja template as a self-contained HTML page with inline scripts."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from llm_mob_local import __version__

_SHARED_ASSET_DIRECTORY = Path(__file__).parent / "assets"


def render_template(
    asset_directory: Path,
    template_name: str,
    script_names: Iterable[str],
    library_script: str = "",
    /,
    **context: Any,
) -> str:
    """Render `template_name`.html with `context`.

    Names are without their file suffix, and refer to `asset_directory` or to the shared assets.
    The template also receives `script`, which is `library_script` followed by the named scripts,
    and `script_hash`, its SHA-256 digest for the Content Security Policy.
    """
    loader = FileSystemLoader([asset_directory, _SHARED_ASSET_DIRECTORY])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    sources = [loader.get_source(environment, f"{name}.js")[0] for name in script_names]
    script = "\n".join([library_script, *sources])
    return environment.get_template(f"{template_name}.html").render(
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        **context,
    )
