# Runs as it is. Stoker's manual describes every key, in docs/reference.md.
site: local                          # a file in slurm/sites/, or a path to your own
# account: my-project
# max_node_hours: 50                 # a run that could cost more is refused
# tiers:
#   scratch: {path: /scratch/$USER/stoker}      # packs go to the first tier that is not local
#   nvme: {path: $SLURM_TMPDIR, local: true}    # and are staged on the first that is

datasets:
  mnist: {builtin: mnist}            # your own: {path: /scratch/me/images}

workloads:
  digits: {model: cnn, dataset: mnist, batch: 32, epochs: 3, time: 10min}

scaling:
  workloads: [digits]
  nodes: [1, 2, 4]
  sources: [shared, store]
  repeats: 3                         # a difference is claimed only from repeated runs

# expect:                            # the report then opens with pass, fail or cannot tell
#   fed: {figure: scaling.utilization, where: {source: store}, min: 90%}
