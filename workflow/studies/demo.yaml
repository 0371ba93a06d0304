# `make demo`: one and two ranks on this machine.
scaling:
  nodes: [1, 2]
