# data/, packs/     the built-in dataset and the packs, unless config.yaml names a shared tier
# results/STUDY/    one JSON record for each job, with a fingerprint of what it measured
# results/*.csv     the tables, which are all that the report reads
# results/history/  the tables of each earlier measurement, for the report's trends
# papers/           the experiments of the target `papers`, as a project of their own
# reports/          report.html and its figures
# logs/             one log for each job
from stoker.project.interface import Project

project = Project(workflow)

# `make setup` makes this environment. Rules call the `stoker` that is beside this Snakemake.
TOOLS = f"{workflow.basedir}/envs/workflow.yaml"
RUN_JOB = "stoker internal run-job {params.job:q} {log:q}"
TABULATE = "stoker internal tabulate <<< {params.tabulation:q} 2>&1 | tee {log:q} >&2"


include: "workflow/rules/pack.smk"
include: "workflow/rules/scaling.smk"
include: "workflow/rules/baseline.smk"
include: "workflow/rules/ingest.smk"
include: "workflow/rules/miniapp.smk"
include: "workflow/rules/checkpoint.smk"
include: "workflow/rules/compressors.smk"
include: "workflow/rules/profile.smk"
include: "workflow/rules/tune.smk"
include: "workflow/rules/survey.smk"
include: "workflow/rules/papers.smk"
include: "workflow/rules/report.smk"


rule all:
    """Every study that the config enables, and the report."""
    default_target: True
    input:
        project.target("all"),


onstart:
    project.start()


onsuccess:
    project.finish()


onerror:
    project.write_partial_tables()
