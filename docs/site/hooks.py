"""Adds the pages that lie outside docs/ to the site, so that their links are checked too."""

from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
OUTSIDE = ("README.md", "CHANGELOG.md", "examples/README.md", "examples/result.jpg")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name in OUTSIDE:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links are written for the repository. In the site, docs/ and the root are one folder."""
    return markdown.replace("](../", "](").replace("](docs/", "](")
