"""Builds the manual as a site, with Sphinx: `sphinx-build -W -c docs . build/site`, from the top of the clone."""

import itertools

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

import pclp_jax
from pclp_jax import config
from pclp_jax.cli import flags

project, release = "pclp-jax", pclp_jax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
# The sources start at the top of the clone, so that the pages' links hold there and in the site alike.
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "docs/**"]
myst_heading_anchors = 3
myst_enable_extensions = ["deflist"]

default_role = "literal"  # Docstrings put code between single backticks.
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
autodoc_preserve_defaults = True
napoleon_use_ivar = True

smartquotes = False  # They would curl the quotation marks of code in docstrings.
html_theme = "furo"
html_show_copyright = False
html_copy_source = False


class ConfigKeys(SphinxDirective):
    """Lists every config key with its default and its meaning, under a heading for each section."""

    def run(self) -> list[nodes.Node]:
        lines = []
        for section, keys in itertools.groupby(config.documented(), lambda key: key.name.rpartition(".")[0]):
            lines.append(f"## {section or 'The top level'}\n")
            for key in keys:
                allowed = f" Allowed: {key.allowed}." if key.allowed else ""
                lines.append(f"`{key.name}={key.default}`\n: {key.meaning}{allowed}\n")
        return self.parse_text_to_nodes("\n".join(lines), allow_section_headings=True)


class CommandHelp(SphinxDirective):
    """Shows each command's --help under a heading."""

    def run(self) -> list[nodes.Node]:
        parsers = flags.command_parsers()
        parts = [f"## pclp {name}\n\n```text\n{parser.format_help()}```\n" for name, parser in parsers.items()]
        return self.parse_text_to_nodes("\n".join(parts), allow_section_headings=True)


def setup(app: Sphinx) -> None:
    app.add_directive("config-keys", ConfigKeys)
    app.add_directive("command-help", CommandHelp)
