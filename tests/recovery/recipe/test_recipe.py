import pytest

from recovery import InputError
from recovery.graphs import Engines, build_graph
from recovery.recipe.loader import dump_recipe, load_recipe, shipped_recipes


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_gives_an_ordered_graph_and_survives_saving(name, tmp_path):
    recipe = load_recipe(name)
    (tmp_path / "saved.yaml").write_text(dump_recipe(recipe), encoding="utf-8")
    assert load_recipe(tmp_path / "saved.yaml") == recipe
    stages = build_graph(recipe).stages
    for place, stage in enumerate(stages.values()):
        assert set(stage.needs) <= set(list(stages)[:place])


def test_h51_is_the_published_design():
    recipe = load_recipe("h51-rescue")
    assert recipe.pretraining.steps * recipe.pretraining.step_tokens == 500_170_752
    assert (recipe.posttraining.budget_tokens, recipe.posttraining.seeds) == (5_000_000, 5)
    assert (recipe.probe.items, recipe.probe.shots, recipe.analysis.standard_items) == (
        3000,
        4,
        300,
    )
    assert [len(step.learning_rates) for step in (recipe.sft, recipe.grpo)] == [3, 3]
    shares = {
        mix: {name: round(source.share, 9) for name, source in sources.items()}
        for mix, sources in recipe.rescue_mixes.items()
    }
    assert shares == {
        "without_math": {"polish": 0.8, "english": 0.2},
        "with_math": {"polish": 0.56, "english": 0.14, "math": 0.15, "code": 0.15},
    }


@pytest.mark.parametrize("text", ["5M", "5m", "5_000_000", "5e6", "5.0e+6", "5000k", "05000000"])
def test_a_budget_can_be_written_as_people_write_it(text):
    recipe = load_recipe("demo", [f"posttraining.budget_tokens={text}"])
    assert recipe.posttraining.budget_tokens == 5_000_000


def test_overrides():
    recipe = load_recipe(
        "h51",
        [
            "sft.learning_rates=1e-5",
            "problems.digits=[1, 2]",
            "posttraining.lora.rank=4",
            r"corpus.sources.polish.path=C:\dane #1\żółw: a.jsonl",
            "corpus.sources.english=null",
            "note=no",
        ],
    )
    assert recipe.sft.learning_rates == (1e-5,)
    assert recipe.problems.digits == (1, 2)
    assert recipe.posttraining.lora.rank == 4
    assert {name: s.path for name, s in recipe.corpus.sources.items()} == {
        "polish": r"C:\dane #1\żółw: a.jsonl"
    }
    assert recipe.note == "no"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("probe.itmes=3", r"unknown key probe\.itmes\. Did you mean probe.items\?"),
        ("corpus.sources.polish.shar=1", "Did you mean corpus.sources.polish.share"),
        ("zzz=1", "The keys here are: name"),
        ("probe.items=many", r"probe\.items is 'many': write a whole number"),
        ("probe.items=true", "not true or false"),
        ("posttraining.budget_tokens=5,000", "write a whole number"),
        ("sft.learning_rates=[-1]", "greater than 0"),
        ("sft.learning_rates=[1e-5, 1e-5]", "twice"),
        ("pretraining.learning_rate=.nan", "finite"),
        ("problems.decimals=[3]", "1,234"),
        ("posttraining.methods=[dpo]", "methods are: copying"),
        ("probe.items", "KEY=VALUE"),
        ("probe.items.x=1", "holds no keys"),
        ("problems.digits=[1", "not valid YAML"),
        ("arms.subject.checkpoint=a", "both arms"),
        ("base=a/b", "set miniature to null"),
    ],
)
def test_a_bad_override_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("demo", [override])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(tmp_path, encoding):
    path = tmp_path / "moje żółte.yaml"
    path.write_bytes("extends: demo\r\nnote: żółw\r\nprobe:\r\n  items: 8\r\n".encode(encoding))
    recipe = load_recipe(path)
    assert (recipe.name, recipe.note, recipe.probe.items) == ("moje żółte", "żółw", 8)
    assert recipe.probe.shots == load_recipe("demo").probe.shots


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2", "line 2.*given twice"),
        (b"probe:\n\titems: 3", "line 2"),
        ("note: żółw".encode("cp1250"), "line 1: not UTF-8"),
        (b"", "key: value"),
        (b"extends: bad.yaml", "extends itself"),
        (b"a: &a [*a]", "nested deeper"),
        (b"a: " + b"[" * 600, "nested deeper|not valid"),
        (b"#" * 100_001, "larger than"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.yaml.*({message})"):
        load_recipe(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sft.learning_rates=true", "true or false"),
        ("problems.digits=[2, true]", "true or false"),
        ("posttraining.seeds=true", "true or false"),
        ("sft.learning_rates=[1e-5, 0.00001]", "twice"),
    ],
)
def test_values_that_only_look_like_numbers_or_distinct_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("demo", [override])


def test_adapters_are_probed_in_the_studys_precision_unless_vllm_needs_them_merged():
    def precisions(*overrides):
        recipe = load_recipe("h51", ["posttraining.lora={}", *overrides])
        stages = build_graph(recipe).stages.values()
        return {one.precision for one in stages if one.name.startswith("probe.")}

    assert precisions() == {"bf16"}
    assert precisions("posttraining.lora.train_embeddings=true") == {"fp32"}
    assert precisions("compute.engine=vllm", "posttraining.methods=sft") == {"fp32"}
    with pytest.raises(InputError, match="round away"):
        load_recipe("h51", ["posttraining.lora={}", "compute.engine=vllm"])


def test_a_study_that_is_scored_on_gsm8k_is_screened_against_it():
    recipe = load_recipe("h51", ["corpus.screen=null", "gsm8k.revision=abc"])
    (screen,) = build_graph(recipe).stages["corpus"].screens
    assert (screen.dataset, screen.revision, screen.splits) == (
        "openai/gsm8k",
        "abc",
        ("train", "test"),
    )


@pytest.mark.parametrize(
    "override",
    [
        *("compute.rounding=stochastic", "grpo.rollout_limit=own", "grpo.rollout_end=probe"),
        *("exploratory.graft=beside", "exploratory.learning_rate=1e-4"),
    ],
)
def test_a_removed_key_is_an_unknown_one(override):
    with pytest.raises(InputError, match=override.partition("=")[0]):
        load_recipe("demo-numbers", [override])


def test_adapted_arms_take_no_method_that_trains_full_weights():
    for override in ("posttraining.lora=null", "frequencies={}"):
        with pytest.raises(InputError, match="trains full weights"):
            load_recipe("smollm2-1.7b", [override])


def test_a_variant_with_adapters_keeps_its_rollouts_from_vllm_in_bf16():
    recipe = load_recipe("h51", {"variants": {"lora": {"posttraining.lora": {"rank": 8}}}})
    stages = build_graph(recipe, Engines("vllm")).stages
    engines = [stages[name].engine for name in ("grpo.subject.0", "grpo.subject.0@lora")]
    assert engines == ["vllm", "transformers"]


def test_a_study_has_three_seeds():
    assert load_recipe("h51", {"posttraining": {}}).posttraining.seeds == 3
