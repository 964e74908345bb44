"""The site: sphinx-build -W docs build/site."""

import re
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from sphinx_gallery.sorting import ExplicitOrder

import cvxchoquet

project, release = "cvxchoquet", cvxchoquet.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = exclude_patterns = ["templates"]
default_role = "py:obj"

html_theme, html_title = "furo", "cvxchoquet"
html_show_copyright = html_show_sourcelink = False
html_math_renderer = "mathml"
html_static_path, html_css_files = ["static"], ["code.css"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

# Some file systems do not tell it from the class.
autosummary_filename_map = {"cvxchoquet.bootstrap": "cvxchoquet.bootstrap-function"}
autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": "",
    "within_subsection_order": ExplicitOrder(["quickstart.py", "explanations.py", "*"]),
    "download_all_examples": False,
    "write_computation_times": False,
    "show_signature": False,
}


def adapt_page(app, name, source):
    """The README is the front page, and a link to an example leads to its page in the gallery."""
    if name == "index":
        readme = (Path(app.srcdir).parent / "README.md").read_text(encoding="utf-8")
        source[0] = readme.replace("](docs/", "](") + "\n" + source[0]
    source[0] = re.sub(r"\]\((?:\.\./)?examples/(\w+)\.py\)", r"](gallery/\1.rst)", source[0])


def write_formula(translator, node):
    """As MathML, which a browser draws without a script from another site."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    formula = convert(node.astext(), display=display)
    wrapped = f'<div style="overflow-x: auto; padding: 0.5em 0">{formula}</div>'
    translator.body.append(wrapped if display == "block" else formula)
    raise nodes.SkipNode


def setup(app):
    """Sphinx calls this."""
    app.connect("source-read", adapt_page)
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
