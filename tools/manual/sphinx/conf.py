"""Sphinx's settings. The site loads nothing from another host: no font, script or counter."""

from importlib.metadata import version as installed_version
from typing import Any

project = "Wingrad"
html_title = f"Wingrad {installed_version('wingrad')}"

extensions = ["myst_parser"]
myst_heading_anchors = 4  # named as GitHub names them
myst_disable_syntax = ["html_inline"]
nitpicky = True
highlight_language = "text"
smartquotes = False  # it would make a dash of the hyphens in --device
toc_object_entries = False

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_js_files = ["search.js"]
html_copy_source = False
html_domain_indices = False
html_use_index = False
html_show_copyright = False


def setup(app: Any) -> None:
    app.connect("doctree-read", _unlink_annotations)


def _unlink_annotations(app: Any, page: Any) -> None:
    """Sphinx goes by a type's last name, and would take Python's `int` for the dtype `wg.int`."""
    for signature in page.findall(lambda node: node.tagname == "desc_signature"):
        for link in list(signature.findall(lambda node: node.tagname == "pending_xref")):
            link.parent.replace(link, link.children)
