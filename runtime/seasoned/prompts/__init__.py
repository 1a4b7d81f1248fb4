"""Prompt templates. Values are inserted as they are and never evaluated."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("seasoned", "prompts"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values).strip()
