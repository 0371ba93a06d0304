rule measure_point:
    """One training from one source on one number of nodes, from a cold cache."""
    input:
        project.point_inputs,
    output:
        dag.POINT_RECORD,
    log:
        f"logs/{dag.POINT}.log",
    wildcard_constraints:
        launcher=project.launcher,
        nodes=r"\d+",
        repeat=r"\d+",
    resources:
        **job_resources(project, project.point_shape),
        measurement=1,
    params:
        point=lambda wildcards: project.point(wildcards).model_dump_json(),
    shell:
        "bash {workflow.basedir:q}/scripts/measure-point {params.point:q} {output:q} {log:q}"


rule tabulate_scaling:
    """The sweep's records as one table."""
    input:
        lambda _: project.point_records(),
    output:
        dag.SCALING_TABLE,
    log:
        "logs/scaling/table.log",
    localrule: True
    run:
        project.write_scaling_table()


onerror:
    project.write_partial_table()
