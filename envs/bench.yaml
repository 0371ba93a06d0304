# The peers and the heavier clients of `make bench`.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.15
  - squashfs-tools=4.7.5
  - squashfuse=0.6.1
  - python-lmdb=2.1.1
  - pytorch-cpu=2.13.0
  - torchvision=0.28.0=cpu*
  - apptainer=1.4.5
