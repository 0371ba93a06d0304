# The libraries that `make test-long` runs, unchanged, under Stoker.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.15
  - pytorch-cpu=2.13.0
  - transformers=5.17.0
  - datasets=5.0.1
  - safetensors=0.8.0
  - h5py=3.16.0
  - zarr=3.4.1
  - python-lmdb=2.1.1
  - webdataset=1.0.2
