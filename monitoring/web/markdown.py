"""Renders the runbook's Markdown as an HTML fragment."""

from itertools import pairwise

from markdown_it import MarkdownIt
from markupsafe import Markup

_PARSER = MarkdownIt("js-default").disable("image")  # tables, and no raw HTML
_PARSER.add_render_rule("table_open", lambda *_: '<div class="scroll" tabindex="0"><table>')
_PARSER.add_render_rule("table_close", lambda *_: "</table></div>")


def render_markdown(text: str) -> Markup:
    tokens = _PARSER.parse(text)
    for token, next_token in pairwise(tokens):
        if token.type == "heading_open":
            token.attrSet("id", next_token.content.lower().replace(" ", "-"))
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))
