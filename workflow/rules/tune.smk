rule tune:
    """One workload as it is, then repacked and staged as planned, with what keeps the gain."""
    input:
        project.target("tune"),


rule tune_probe:
    """Evict the dataset and profile the workload. Then train on a sample that is staged in RAM."""
    input:
        project.inputs("tune_probe"),
    output:
        update("results/tune/{launcher}/probe.json"),
    log:
        "logs/tune/{launcher}/probe.log",
    conda:
        TOOLS
    resources:
        **project.resources("tune_probe"),
        measurement=1,
    params:
        job=project.job,
    shell:
        RUN_JOB


rule tune_choose:
    """Plan from tune_probe, measure_codecs and measure_read_rates, and try the codecs.

    Each trial stages a sample, evicts it, and trains on it.
    """
    input:
        project.inputs("tune_choose"),
    output:
        update("results/tune/{launcher}/choose.json"),
    log:
        "logs/tune/{launcher}/choose.log",
    conda:
        TOOLS
    resources:
        **project.resources("tune_choose"),
        measurement=1,
    params:
        job=project.job,
    shell:
        RUN_JOB


rule tune_repack:
    """Write the pack that tune_choose decided on, beside the present one. It measures nothing."""
    input:
        project.inputs("tune_repack"),
    output:
        update("results/tune/{launcher}/repack.json"),
    log:
        "logs/tune/{launcher}/repack.log",
    conda:
        TOOLS
    resources:
        **project.resources("tune_repack"),
        measurement=1,
    params:
        job=project.job,
    shell:
        RUN_JOB


rule tune_prove:
    """Train from the evicted files and from the new pack, staged and evicted, in turns."""
    input:
        project.inputs("tune_prove"),
    output:
        update("results/tune/{launcher}/prove.json"),
    log:
        "logs/tune/{launcher}/prove.log",
    conda:
        TOOLS
    resources:
        **project.resources("tune_prove"),
        measurement=1,
    params:
        job=project.job,
    shell:
        RUN_JOB


rule tabulate_tune:
    """The records as tables. A job that failed is a row with its cause."""
    input:
        project.records("tune"),
    output:
        "results/tune.csv",
        "results/tune_notes.csv",
        "results/tune_codecs.csv",
    log:
        "logs/tune/tables.log",
    localrule: True
    conda:
        TOOLS
    params:
        tabulation=project.tabulation,
    shell:
        TABULATE
