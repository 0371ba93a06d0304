# The real training of `make demo`: two ranks on this machine, once from each source.
datasets:
  mnist: {builtin: mnist}
workloads:
  digits: {model: cnn, dataset: mnist, batch: 32, epochs: 3, time: 10min}
scaling:
  workloads: [digits]
  nodes: [2]
  sources: [shared, store]
  repeats: 1
