rule scaling_sweep:
    """Weak or strong scaling from each source, and its plot."""
    input:
        project.target("scaling"),


rule measure_point:
    """Train once, from one source on one number of nodes, after the dataset is packed.

    The cache is dropped inside this job, on its own nodes. `shared` evicts the dataset, and trains.
    `cache` does the same under `stoker run --cache`, and `store` with the pack under
    `stoker run --mount`. `copy` and `staged` first bring the files or the pack to each node, and
    evict those copies too.
    """
    input:
        project.inputs("measure_point"),
    output:
        update("results/scaling/{launcher}/{workload}/{source}/{nodes}-{repeat}.json"),
    log:
        "logs/scaling/{launcher}/{workload}/{source}/{nodes}-{repeat}.log",
    priority: project.priority("measure_point")
    conda:
        TOOLS
    resources:
        **project.resources("measure_point"),
        measurement=1,
    params:
        job=project.job,
    shell:
        RUN_JOB


rule tabulate_scaling:
    """The points and the predictions as a table. A point that failed is a row with its cause."""
    input:
        project.records("scaling"),
    output:
        "results/scaling.csv",
    log:
        "logs/scaling/tables.log",
    localrule: True
    conda:
        TOOLS
    params:
        tabulation=project.tabulation,
    shell:
        TABULATE
