# What DLIO needs for `make bench`. DLIO itself: dlio.txt.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.9.23
  - pip=25.2
  - tensorflow-cpu=2.15.0
  - mpich=4.3.1
  - mpi4py=4.1.0
  - numpy=1.26.4
  - pillow=11.3.0
  - h5py=3.14.0
  - hydra-core=1.3.2
  - pandas=2.3.1
  - psutil=7.0.0
