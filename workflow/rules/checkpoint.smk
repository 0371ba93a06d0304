rule checkpoint:
    """What a checkpoint costs on each tier, and through the burst buffer."""
    input:
        project.target("checkpoint"),


rule measure_checkpoints:
    """Train with each way of saving in turn. Each run starts by evicting the images."""
    input:
        project.inputs("measure_checkpoints"),
    output:
        update("results/checkpoint/{launcher}/alexnet.json"),
    log:
        "logs/checkpoint/{launcher}/alexnet.log",
    conda:
        TOOLS
    resources:
        **project.resources("measure_checkpoints"),
        measurement=1,
    params:
        job=project.job,
    shell:
        RUN_JOB


rule measure_shards:
    """Save sharded checkpoints in each way in turn, evict them, and restore them on other nodes."""
    input:
        project.inputs("measure_shards"),
    output:
        update("results/checkpoint/{launcher}/{model}+{nodes}.json"),
    log:
        "logs/checkpoint/{launcher}/{model}+{nodes}.log",
    conda:
        TOOLS
    resources:
        **project.resources("measure_shards"),
        measurement=1,
    params:
        job=project.job,
    shell:
        RUN_JOB


rule tabulate_checkpoint:
    """The records as tables. A job that failed is a row with its cause."""
    input:
        project.records("checkpoint"),
    output:
        "results/checkpoint.csv",
        "results/checkpoint_activity.csv",
    log:
        "logs/checkpoint/tables.log",
    localrule: True
    conda:
        TOOLS
    params:
        tabulation=project.tabulation,
    shell:
        TABULATE
