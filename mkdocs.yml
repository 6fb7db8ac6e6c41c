site_name: fewshot-jax
site_description: Few-shot segmentation in JAX and Flax
site_dir: build/site
use_directory_urls: false  # So that the pages also open from a folder, without a server.

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another host.
extra_css: [site/tables.css]
hooks: [docs/site/hooks.py]
exclude_docs: |
  site/*
  !site/tables.css

# `make docs` builds in strict mode, where each of these warnings is an error.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Error messages name pages by their paths, so the pages are grouped here and not in folders.
nav:
  - Home: README.md
  - Guides:
      - install.md
      - check.md
      - segment.md
      - prompts.md
      - video.md
      - label.md
      - exports.md
      - own-data.md
      - training.md
      - benchmarks.md
      - cross-domain.md
      - released-weights.md
      - compare.md
      - matching.md
      - hosts.md
      - launch.md
      - fit.md
      - methods.md
      - extending.md
  - Reference:
      - glossary.md
      - architecture.md
      - api.md
      - configuration.md
      - layouts.md
      - formats.md
      - masks.md
      - data.md
      - evaluation.md
      - reports.md
      - model-folders.md
      - backbones.md
  - Results:
      - model-card.md
      - vat.md
      - taft.md
      - hsnet.md
      - ablations.md
      - performance.md
  - Project:
      - contributing.md
      - citing.md
      - CHANGELOG.md
      - examples/README.md
