#!/usr/bin/env bash
# Go on with the study on one core, and copy the results here as they finish. See README.md.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
project=$(git -C "$here" rev-parse --show-toplevel)
data=$(cd "$1" && pwd)
mkdir -p "$2" && cd "$2"
export OMP_NUM_THREADS=1 PYTHONPATH=$PWD/code PATH=$project/.venv/bin:$PATH

if [ ! -d code ]; then
    # The code stays as it was when this script last changed, whatever happens to the checkout.
    commit=$(git -C "$project" log -1 --format=%H -- "$here/resume.sh")
    git -C "$project" archive --prefix=code/ "$commit" | tar x
fi
if [ ! -d data ]; then
    python code/benchmarks/study_text.py "$data/corpus" data
    cp -r "$data/tokenizers/apt4" "$data/gsm8k" data/
fi

run() {
    recovery run smollm2-1.7b --out smollm2-1.7b "$@" \
        --set tokenizer=data/apt4 \
        --set corpus.screen.path=data/gsm8k \
        --set corpus.sources.polish.path=data/pl.jsonl \
        --set corpus.sources.english.path=data/en.jsonl \
        --set corpus.sources.english.exclude=null \
        --set rescue.sources.math.path=data/math.jsonl \
        --set rescue.sources.code.path=data/code.jsonl \
        --set rescue.sources.code.text_field=text
}

restore() {
    mkdir smollm2-1.7b
    cp "$here"/{pins.json,analysis.jsonl} smollm2-1.7b/
    run --only prepare
    cp -r "$here/stages" smollm2-1.7b/
    # The tokenizers are not ours to ship, so each arm gets its own back from where it came.
    python - <<'PYTHON'
from pathlib import Path

from recovery.models import hub
from recovery.tokens.vocabulary import Vocabulary

stages = Path("smollm2-1.7b/stages")
sources = {
    "subject": next(stages.glob("transplant-*/model")),
    "comparator": hub.fetch("HuggingFaceTB/SmolLM2-1.7B", weights=False),
}
for arm, source in sources.items():
    Vocabulary.load(source).save(next(stages.glob(f"pretrain.{arm}-*/model")))
PYTHON
}

save() (
    cd smollm2-1.7b
    cp pins.json analysis.jsonl "$here/"
    for stage in stages/{pretrain,sft,grpo,rescue,probe}.*; do
        if [ -f "$stage/manifest.json" ]; then
            find "$stage" -maxdepth 1 -type f -exec cp --parents -t "$here/" {} +
        fi
    done
    find stages/pretrain.*/model -type f ! -name 'tokenizer*' ! -name '.*' \
        -exec cp --parents -t "$here/" {} +
)

[ -d smollm2-1.7b ] || restore
shift 2
# The long runs come first, so that a stop is likelier to fall within a short one.
runs=(subject comparator base rescue.{with,without}_math.{subject,comparator})
runs+=({sft,grpo}.{subject,comparator}.{0,1,2})
for name in "${@:-${runs[@]}}"; do
    # A run and its probes go together, since its weights are not kept here. The star keeps a
    # finished run from being trained again, as naming it in full would ask for those weights.
    case $name in
        *.*) run --only "$name*" --only "probe.$name" ;;
        *) run --only "probe.$name" ;;
    esac
    save
done
[ $# -gt 0 ] || run
