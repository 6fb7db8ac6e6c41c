"""Adds the files that lie outside docs/ to the site, so that their links are checked too."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
OUTSIDE = (
    "README.md",
    "CHANGELOG.md",
    "examples/README.md",
    "examples/result.jpg",
    "examples/extension/pyproject.toml",
    "examples/extension/my_parts/aggregator.py",
    "examples/extension/my_parts/backbone.py",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name in OUTSIDE:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Links are written for the repository. In the site, docs/ and the root are one folder."""
    if page.file.src_uri in OUTSIDE:
        return re.sub(r"(\]\((\.\./)*)docs/", r"\1", markdown)
    return markdown.replace("](../", "](")
