site_name: tensorlib
site_description: A symbolic tensor compiler and sampler for probabilistic models
use_directory_urls: false # So that the built site can be read straight from the disk.

theme:
  name: readthedocs
  navigation_depth: 2

nav:
  - index.md
  - Start:
      - getting-started.md
      - marketing-mix.md
      - pymc.md
      - from-pytensor.md
  - Modelling:
      - models.md
      - distributions.md
      - sampling.md
      - coordinates.md
      - discrete.md
      - on-demand.md
      - stores.md
      - debugging.md
  - The compiler:
      - tensors.md
      - linalg.md
      - solvers.md
      - sparse-and-complex.md
      - functions.md
      - random.md
      - named-dims.md
      - modes.md
      - jax.md
  - The project:
      - performance.md
      - guarantees.md
      - architecture.md
      - contributing.md
      - reference.md

validation:
  omitted_files: warn
  anchors: warn

hooks:
  - docs/reference.py
exclude_docs: |
  *.py
  __pycache__/
