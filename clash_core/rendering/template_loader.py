"""Load the Jinja templates of this package, with autoescaping."""

from functools import cache
from pathlib import Path

lazy import jinja2


def load_template(name: str) -> jinja2.Template:
    """Return the compiled template in the file `templates/<name>`."""
    return _get_environment().get_template(name)


@cache
def _get_environment() -> jinja2.Environment:
    """Return the shared Jinja environment, which escapes HTML and raises on an undefined variable."""
    # The templates do not change at run time, so `auto_reload` would only add a stat call to each lookup.
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        trim_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
    )
