# data/, packs/     the built-in dataset and the packs, unless config.yaml names a shared tier
# results/packs/    a stamp for each pack
# results/scaling/  one JSON record for each measured point
# results/*.csv     the tables, which are all that the report reads
# reports/          report.html
# logs/             one log for each job
from stoker.project import dag
from stoker.project.snakefile import check_cost, job_resources, open_project

project = open_project(workflow)


include: "workflow/rules/pack.smk"
include: "workflow/rules/scaling.smk"
include: "workflow/rules/report.smk"


rule all:
    """Every study that the config enables, and the report."""
    default_target: True
    input:
        project.pack_stamps(),
        [*project.sweep_files(), *rules.write_report.output] if project.settings.scaling else [],


rule pack:
    """A pack of each dataset."""
    input:
        project.pack_stamps(),


rule scaling_sweep:
    """Weak scaling from each source, and its plot."""
    input:
        lambda _: project.sweep_files(),
        rules.write_report.output,


onstart:
    check_cost(project, workflow)
