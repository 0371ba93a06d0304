# For Orbax, whose saves `make bench` times under --buffer. Python packages: jax.txt.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.15
  - pip=26.2.1
