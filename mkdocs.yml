site_name: crossface
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            members_order: source
            filters: ["!^_"]
            docstring_options: { warnings: false }
nav:
  - index.md
  - Tutorials:
      - tutorials/second-camera.md
      - tutorials/validate.md
      - tutorials/search.md
      - tutorials/video.md
      - tutorials/who-is-who.md
      - tutorials/own-network.md
      - tutorials/own-method.md
  - Training:
      - data.md
      - matcher.md
      - unlabelled.md
      - adaptation.md
  - Matching:
      - calibration.md
      - safeguards.md
      - pairs.md
      - gallery.md
      - video.md
      - server.md
      - records.md
      - templates.md
      - responsible-use.md
  - Measuring:
      - evaluation.md
      - methods.md
      - papers.md
      - clusters.md
      - benchmarks.md
  - Reference:
      - commands.md
      - api.md
      - features.md
      - files.md
      - limits.md
      - architecture.md
