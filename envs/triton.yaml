# For the recipe of Triton's cache, which `make test-long` runs without a GPU. Triton: triton.txt.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.15
  - pip=26.2.1
