# Horovod's conda-forge build fixes the Python, TensorFlow and MPI versions.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.9.23
  - horovod=0.28.1
  - tensorflow-cpu=2.15.0
  - mpich=4.3.1
  - mpi4py=4.1.0
  - numpy=1.26.4
  - pillow=11.3.0
  - h5py=3.14.0
