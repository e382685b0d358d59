"""Where every file came from: the stages, their packages and the recipe."""

import yaml

from evals.report import phrases
from evals.report.document import Group, Listing, Paragraph, Row, Section, Table
from evals.report.phrases import moment
from evals.run_folder.reader import RunFolder


def provenance(run: RunFolder) -> Section:
    manifests = [stage.manifest for stage in run.stages.values()]
    stages: list[Row] = [
        [
            manifest.stage,
            manifest.fingerprint[:12],
            manifest.output_hash[:12],
            moment(manifest.finished),
            f"{manifest.cost.processes} × {manifest.cost.device}",
            phrases.duration(manifest.cost.seconds),
        ]
        for manifest in manifests
    ]
    versions: dict[str, set[str]] = {}
    for manifest in manifests:
        for package, version in manifest.packages.items():
            versions.setdefault(package, set()).add(version)
    packages = [f"{name} {' and '.join(sorted(versions[name]))}" for name in sorted(versions)]
    seconds = sum(manifest.cost.seconds for manifest in manifests)
    devices = phrases.listed(sorted({manifest.cost.device for manifest in manifests}))
    header = ["Stage", "Fingerprint", "Output", "Finished", "Processes", "Time"]
    recipe = yaml.safe_dump(run.study.recipe, sort_keys=False, allow_unicode=True).rstrip()
    return Section(
        "provenance",
        "Provenance",
        [
            Paragraph(
                f"The study's {len(manifests)} stages took {phrases.duration(seconds)} in all, on "
                f"{devices}; the last finished at {moment(max(m.finished for m in manifests))}. "
                f"Packages: {', '.join(packages) or 'not recorded'}."
            ),
            Group([Table("", header, stages, words=5)], "Each stage"),
            Group([Listing(recipe)], "Resolved recipe"),
        ],
    )
