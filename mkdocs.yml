# `mkdocs serve` shows the manual; `mkdocs build --strict` checks it. Every page in docs/ is included.
site_name: precip-jax
site_dir: build/site
use_directory_urls: false # so that the built pages also open as files

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the network
  navigation_depth: 3

validation:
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
