# FanStore's Figure 9(b): ResNet-50 on 1 to 16 nodes of 4 GPUs, where the paper reached 90.4%.
datasets:
  # For ImageNet-1k itself: {path: /scratch/me/imagenet, broadcast: val}
  imagenet: {synthetic: imagenet, files: 1281167, codec: none}
workloads:
  resnet-gpu:
    model: resnet50
    dataset: imagenet
    batch: 64
    epochs: 90
    ranks_per_node: 4
    gpus_per_node: 4
    python: .envs/train-gpu/bin/python
    time: 1h
scaling: {workloads: [resnet-gpu], nodes: [1, 2, 4, 8, 16], sources: [shared, staged], repeats: 3}
