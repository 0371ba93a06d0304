# FanStore's Figure 9(c): ResNet-50 on 1 to 512 CPU nodes, where the paper reached 92.2%.
# Its run from Lustre on 512 nodes never started. Here `shared` stops at the site's limit.
datasets:
  # For ImageNet-1k itself: {path: /scratch/me/imagenet, broadcast: val}
  imagenet: {synthetic: imagenet, files: 1281167, codec: none}
workloads:
  resnet-cpu:
    model: resnet50
    dataset: imagenet
    batch: 64
    epochs: 90
    ranks_per_node: 1
    cpus_per_rank: 48    # the paper's nodes
    gpus_per_node: 0
    duration: 5min
    time: 40min
scaling:
  workloads: [resnet-cpu]
  nodes: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]
  sources: [shared, staged]
  repeats: 3
