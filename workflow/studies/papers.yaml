# The sizes of the target `papers`, which fit two cores and 4 GB on each tier. All data is synthetic.
# The target adds the project's site, account and queues, and its tiers as `shared` and `local`.
datasets:
  papers-em: {synthetic: em, files: 96, scale: 0.25}
  papers-images: {synthetic: imagenet, files_per_node: 1280, codec: none}
workloads:
  # A sleep stands in for each step. Like SRGAN, the first reads between its steps.
  synchronous: {step_ms: 50, dataset: papers-em, batch: 4, prefetch: 0, epochs: 1, time: 10min}
  prefetching: {step_ms: 40, dataset: papers-images, batch: 16, epochs: 1, time: 10min}

# The TensorFlow I/O study
baseline: {nodes: 1, runs: 4, duration: 2s, files: 7000, file_sizes: 128K, read_size: 1G, time: 10min}
ingest: {tiers: shared, sources: files, threads: [1, 8], runs: 4, max_files: 384, time: 10min}
miniapp: {tiers: shared, threads: 1, batch: 32, batches: 8, runs: 4, max_files: 384, time: 10min}
checkpoint: {tiers: shared, runs: 4, small: false, batch: 2, steps: 1, every: 1, max_files: 64, time: 20min}

# tf-Darshan
profile:
  tiers: shared
  runs: 3
  images: {max_files: 640, stream_batch: 16, overhead_batch: 16}
  malware: {max_files: 48, batch: 4, stream_batch: 2, overhead_batch: 2}
  time: 20min

# FanStore
compressors: {datasets: [papers-em, synthetic-imagenet], codecs: ["lz4hc:9", "xz:6"], max_files: 48, time: 10min}
tune: {workload: synchronous, io: sync, check: ["lz4hc:9", "xz:6"], runs: 1, time: 20min}
scaling: {workloads: prefetching, nodes: [1, 4], sources: [shared, staged], repeats: 3}
