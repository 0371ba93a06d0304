# This machine, or scripts/test-cluster.
local: ${LOCAL_SCRATCH:-${TMPDIR:-/tmp}}
mpi: pmi2
