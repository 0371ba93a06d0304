"""`stoker plan`."""

from dataclasses import asdict
from pathlib import Path

import click

from stoker.cli.options import PATH, json_option, print_result


@click.command()
@click.argument("file", type=PATH)
@click.option("--tolerance", metavar="SHARE", help="Let a step take this much longer, such as 5%.")
@json_option
def plan(file: Path, tolerance: str | None, as_json: bool) -> None:
    """Choose a codec and a node count from your figures, by FanStore's equations.

    The `tune` target writes such a file, as results/tune/plan.yaml. The codecs, the room and the
    batch limits are each optional. A size or a time may carry another unit, such as `local_gb: 1.5
    TB`.

    \b
      io: sync              # or async, if the next batch is read during a step
      iteration_ms: 9689    # a step, with the data in RAM
      batch_files: 256
      batch_mb: 410         # uncompressed
      decode_threads: 4
      read_raw: {files_per_s: 3158, mb_per_s: 6663}
      read_compressed: {files_per_s: 9469, mb_per_s: 4969}
      codecs: [{name: "lz4hc:9", ratio: 2.1, decode_us: 600}]
      dataset_gb: 500
      local_gb: 60          # on each node
      gpus_per_node: 4
      max_batch: 1024       # over all GPUs, at which the model still learns well
      min_batch_per_gpu: 16 # that keeps a GPU busy

    Each of the candidates gets a budget of time for decoding a file, budget_us. With `io: sync`
    that is what the smaller, compressed read saves. With `async` it is what is left of a step after
    that read. The tolerance is added to either.

    \b
    The answers:
      codec       compresses best within its budget, or is none
      min_nodes   the fewest nodes that hold the dataset with that codec
      max_nodes   the most nodes whose GPUs max_batch keeps busy
      efficiency  the share of GPUs that are busy on min_nodes
    """
    from stoker.config import loader
    from stoker.config.plan import Plan
    from stoker.studies.codecs import equations

    given = [("--tolerance", {"tolerance": tolerance})] if tolerance is not None else []
    choice = equations.choose(loader.validate(Plan, [loader.read(file), *given]))
    print_result(asdict(choice), equations.describe(choice), as_json)
