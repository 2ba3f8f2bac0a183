# `mkdocs serve` shows the manual; `mkdocs build --strict` checks it.
site_name: precip-jax
site_dir: build/site
use_directory_urls: false # so that the built pages also open as files

nav:
  - index.md
  - From radar files to a running forecast: [forecasting.md, operations.md]
  - From a paper to a trained model: [papers.md]
  - The systems: [nowcast.md, motion.md, downscaling.md, weights.md, performance.md]
  - Files and pysteps: [data.md, pysteps.md]
  - Training and scoring:
      [fadiff.md, benchmark-datasets.md, configs.md, training.md, scaling.md, verification.md]
  - Extending it: [api.md, architecture.md]

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the network
  navigation_depth: 3

validation:
  nav:
    omitted_files: warn
  links:
    anchors: warn
    not_found: info # pages may link to files outside docs/; tests/test_docs.py checks every target

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., common]
          options:
            allow_inspection: false # reads the source and imports nothing, so it needs no JAX
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
