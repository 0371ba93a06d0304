rule survey:
    """The jobs in a centre's Darshan logs, by the time that they lost to storage."""
    input:
        project.target("survey"),


rule read_logs:
    """Read the logs under `survey.logs`. It runs every time, and reads only those that are new."""
    input:
        project.always,
    output:
        "results/survey.csv",
        "results/survey_skipped.csv",
    log:
        "logs/survey.log",
    localrule: True
    conda:
        TOOLS
    params:
        arguments=project.survey_arguments,
    shell:
        "stoker survey --out results {params.arguments:q} > {log:q}"
