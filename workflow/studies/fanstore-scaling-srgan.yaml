# FanStore's Figure 9(a): SRGAN on 1 to 16 nodes of 4 GPUs, where the paper reached 97.9%.
# The paper's 500 GB of electron micrographs are stood in for by files of the same size and format.
# Its codec, lzsse8, is x86-only; lz4hc is the nearest here.
datasets:
  em: {synthetic: em, files: 312500, codec: lz4hc}
workloads:
  srgan:
    model: srgan
    dataset: em
    batch: 64            # 256 a node, as in the paper
    ranks_per_node: 4
    gpus_per_node: 4
    python: .envs/train-gpu/bin/python
    duration: 5min
    time: 1h
scaling: {workloads: [srgan], nodes: [1, 2, 4, 8, 16], sources: [shared, staged], repeats: 3}
