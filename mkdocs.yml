site_name: openpmd_stream
theme: readthedocs
extra_css: [manual.css]
nav:
  - index.md
  - concepts.md
  - gallery.md
  - Tasks:
      - rescue.md
      - hdf5.md
      - read.md
      - runs.md
      - convert.md
      - follow.md
      - guard.md
      - beam.md
      - export.md
      - xarray.md
      - cluster.md
      - from-openpmd-api.md
  - Reference:
      - formats.md
      - api.md
      - commands.md
      - performance.md
  - Inside:
      - architecture.md
      - bp-layout.md
exclude_docs: "*.py"
markdown_extensions:
  - mkdocs-click
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # An exception has no signature. tests/test_docstrings.py compares all others.
            docstring_options: {warn_unknown_params: false}
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            line_length: 80
            filters: ["!^_"]
validation:
  anchors: warn
