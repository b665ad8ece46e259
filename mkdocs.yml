# The manual's site, which Zensical builds: make docs
site_name: kgflat
site_description: Knowledge-graph completion and editing with sequence-to-sequence language models
use_directory_urls: false # so that the site opens from a folder, without a server

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Completion:
      - Your own data: graphs.md
      - training.md
      - models.md
      - evaluating.md
  - Editing:
      - editing.md
      - demo.md
      - edit-sets.md
  - Research:
      - sweeps.md
      - extending.md
      - how-it-works.md
      - differences.md
      - results.md
  - API reference:
      - api/kgflat.md
      - api/graph.md
      - api/models.md
      - api/metrics.md
      - api/kgeditor.md
      - api/extending.md

theme:
  font: false # or each page would fetch fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # the source is parsed and never imported
            extensions: [scripts/reference.py]
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
