# The other contestants of `make race`. Python packages: race.txt.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12.15
  - pip=26.2.1
  - squashfs-tools=4.7.5
  - squashfuse=0.6.1
  - pytorch=2.13.0=cpu_generic*
  - torchvision=0.28.0=cpu*
  - numpy=2.5.4
  - webdataset=1.0.2
  - rclone=1.73.3
  - transformers=5.17.0
  - accelerate=1.13.0
  - safetensors=0.8.0
  # For the Model Streamer
  - humanize=4.16.0
  # For LitData
  - boto3=1.43.107
  - lightning-utilities=0.15.3
  - requests=2.34.2
  - tifffile=2026.9.20
  - tqdm=4.70.1
