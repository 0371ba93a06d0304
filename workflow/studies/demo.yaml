# The sweep of `make demo`. The reads are real, but a sleep stands in for each step (emulated
# compute), since a laptop has too few cores for four ranks. An epoch is 70 steps at every size.
datasets:
  pictures: {synthetic: caltech, files_per_node: 2240}
workloads:
  emulated: {step_ms: 50, dataset: pictures, batch: 32, epochs: 2, time: 10min}
scaling:
  workloads: [emulated]
  nodes: [1, 2, 4]
  sources: [shared, store]
  repeats: 1
