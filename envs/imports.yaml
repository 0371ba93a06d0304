# The environment that `make bench` runs from a pack.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.15
  - pytorch=2.13.0=cpu_generic*
  - numpy=2.5.4
  - pip=26.2.1
