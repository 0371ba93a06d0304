# The libraries that `make test-long` runs, unchanged, under Stoker. More: frameworks.txt.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.15
  - pip=26.2.1
  - pytorch-cpu=2.13.0
  - transformers=5.17.0
  - datasets=5.0.1
  - safetensors=0.8.0
  - h5py=3.16.0
  - zarr=3.4.1
  - python-lmdb=2.1.1
  - webdataset=1.0.2
  - accelerate=1.13.0
  - lightning=2.6.6
  - keras=3.15.1
  - submitit=1.5.4
  - hydra-core=1.3.7
  - ipykernel=7.4.0
  - nbclient=0.11.0
  - pillow=12.3.0
