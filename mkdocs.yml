site_name: fsdr_gpu
site_description: Fast FSDR-SMOTE oversampling on NumPy, CuPy and PyTorch
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - samplers.md
  - tables.md
  - leakage.md
  - evaluation.md
  - backends.md
  - large-data.md
  - algorithm.md
  - experiments.md
  - benchmarks.md
  - reference.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            show_bases: false
            show_root_heading: true
            show_source: false
            heading_level: 3
