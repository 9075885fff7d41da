site_name: hdphmt
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [mkdocs-click, pymdownx.highlight, pymdownx.superfences, tables, { toc: { permalink: true, toc_depth: 3 } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warnings: false }
            filters: ["!^_"]
            heading_level: 3
            preload_modules: [hdphmt_core, hdphmt_plugins]
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - First lessons: [{ Pictures: first-pictures.md }, { Sequences: first-sequences.md }, { Research: tutorial.md }]
  - gallery.md
  - Pictures: [denoising.md, noise.md, stacks.md, signals.md, deblurring.md, files.md, denoiser.md, categorization.md]
  - Sequences: [segmentation.md]
  - Research: [model.md, image-model.md, plugins.md, own-parts.md, experiments.md, papers.md, architecture.md]
  - results.md
  - Reference: [api.md, commands.md, core-api.md]
