"""Scripts as people write them, from trainers/setups, killed and resumed."""

import csv
import json
import os
import signal

import pytest

import callbox
from test_frameworks import BY_EPOCH, PLUGINS, STOP
from trainers import PATIENCE
from trainers.launcher import on_gpus, under

BY_STEP = {"backup": {"use": "backup", "every": 1, "every_steps": 1}}

# Each set-up, by the name of its function.
EXACT = {
    "torch": """
        own_generator generator_seeded_each_epoch sampler_with_set_epoch
        weighted_sampler_in_a_progress_bar workers augmenting_workers persistent_workers
        stateful_loader stateful_loader_with_workers stream two_loaders_zipped
        permutation_and_scheduler_at_the_top accumulation_by_batch accumulation_by_step accelerate
        accelerate_seedable accelerate_stateful scaler_and_average gan thawing_into_a_new_group
        optimizer_inside_another lbfgs_by_steps steps_over_a_stateful_loader
        sparse_embeddings_and_a_lazy_layer pruning state_outside_the_state_dicts
    """,
    "lightning": """
        plain under_its_other_name endless_stream stream_of_several_passes
        accumulation_on_a_schedule persistent_workers stateful_loader several_loaders
        loaders_made_each_epoch one_cycle_over_estimated_steps plateau_on_a_training_metric
        backbone_finetuning thawing_in_the_module partial_checkpoint weight_averaging
        stochastic_weight_averaging own_early_stopping own_early_stopping_inside_an_epoch
        gan_by_hand layers_made_late after_the_tuner step_that_takes_the_iterator pruning
        state_outside_the_state_dicts
    """,
    "transformers": """
        lora lora_beside_batch_norm_and_a_thawed_layer adapter_added_to_the_model p_tuning
        masked_words masked_words_with_a_seed stream_of_several_passes shuffled_stream_of_datasets
        grouped_by_length augmenting_workers loader_and_optimizer_of_its_own
        own_early_stopping_and_best_model two_evaluation_sets_and_a_plateau generation
        model_init_and_thawing state_outside_the_state_dicts
    """,
    "xgboost": """
        rate_schedule own_early_stopping classifier_with_early_stopping offsets_and_weights
        objective_and_metric_of_its_own categories quantiles several_outputs survival constraints
        ranker from_an_earlier_model linear external_memory schedule_of_its_own callback_that_counts
    """,
    "lightgbm": """
        initial_scores constructed binary_file text_file subsets sequence sparse_with_weights
        categories rate_schedule own_early_stopping objective_and_metric_of_its_own
        from_an_earlier_model classifier_with_early_stopping ranker forest callback_that_counts
    """,
    "keras": """
        own_callbacks schedules swapped_average average_swapped_each_epoch
        loss_scale_and_accumulation shuffled_pipeline pipeline_of_unknown_length repeated_pipeline
        generator dataset_that_shuffles_itself gan subclass_with_a_frozen_base
        fine_tuning_in_two_fits own_callback_over_a_stateful_lstm
        layers_made_in_build_and_a_loss_that_changes
    """,
    "keras-jax": "shuffled_pipeline",
    "keras-torch": "torch_loader repeated_pipeline own_callback_over_a_stateful_lstm",
}
# One of each kind: an encoder, a decoder, experts, both halves, images, and running statistics.
ARCHITECTURES = "bert llama mixtral t5 vit resnet"
MORE_ARCHITECTURES = "gpt2 gpt_neox qwen3_moe bart whisper dinov2 swin"
# These cannot resume exactly, and must say why.
INEXACT = [
    ("torch", "stateful_loader_with_augmenting_workers", "workers draw random numbers"),
    ("torch", "slices_of_one_iterator", "cannot be rewound"),
    ("xgboost", "dart", "booster=dart, rate_drop=0.3"),
    ("xgboost", "sampled_pairs", "lambdarank_pair_method=mean"),
    ("lightgbm", "dart", "boosting=dart"),
    ("lightgbm", "goss", "data_sample_strategy=goss"),
    ("lightgbm", "extra_trees", "extra_trees=True"),
    ("keras", "augmenting_pipeline", "RandomStandardNormal"),
]


def kill_and_resume(train, dir, total, **job):
    """Kills a set-up after an epoch's checkpoint and after a step's, and then lets it end.

    With CALLBOX_KILL_OFTEN, as in `make release-check`, it resumes from every step.
    """
    by_step = BY_EPOCH if train.name.startswith("keras") else BY_STEP
    kills = [(BY_EPOCH, total // 2 + 1), (by_step, min(total // 2, 4))]
    if os.environ.get("CALLBOX_KILL_OFTEN"):
        # The longest attempt gets past a set-up's longest way from one checkpoint to the next.
        kills = [(by_step, tick) for tick in (2, 3, 2, 3, 2, 3, 7)] * total
    said = ""
    for plugins, tick in kills:
        (outcome,) = train.ranks(dir, plugins, die_at_tick=tick, **job)
        said += train.said
        if outcome["exit"] != -signal.SIGKILL:
            break
    else:
        outcome = train(dir, by_step, **job)
    assert outcome["exit"] == 0, outcome.get("error")
    assert 0 < outcome["ticks"] < total
    return outcome["result"], said + train.said


def assert_set_up_resumes(train, dir, **job):
    bare = train(None, None, **job)
    result, said = kill_and_resume(train, dir, bare["ticks"], **job)
    assert result == bare["result"]
    assert "not identical" not in said and "diverged" not in said
    assert "no checkpoint can hold" not in said
    assert train(dir, BY_EPOCH, **job) == {**bare, "ticks": 0}, "a relaunch trains no further"


@pytest.mark.parametrize(
    "setup",
    [pytest.param(each, marks=under(name)) for name in EXACT for each in EXACT[name].split()],
)
@on_gpus(1)
def test_a_real_set_up_ends_as_it_does_without_callbox(train, dir, setup):
    assert_set_up_resumes(train, dir, setup=setup)


@under("transformers")
@pytest.mark.parametrize(
    "architecture",
    ARCHITECTURES.split()
    + [pytest.param(each, marks=pytest.mark.slow) for each in MORE_ARCHITECTURES.split()],
)
@on_gpus(1)
def test_every_layer_of_an_architecture_comes_back(train, dir, architecture):
    assert_set_up_resumes(train, dir, setup="architecture", variant=architecture)


@pytest.mark.parametrize(
    ("setup", "cause"), [pytest.param(*row, marks=under(name)) for name, *row in INEXACT]
)
@on_gpus(1)
def test_a_set_up_that_cannot_resume_exactly_says_why(train, dir, setup, cause):
    _, said = kill_and_resume(train, dir, train(None, None, setup=setup)["ticks"], setup=setup)
    assert any(cause in line and "valid but not identical" in line for line in said.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize(
    "setup",
    [pytest.param(each, marks=under(name)) for name in EXACT for each in EXACT[name].split()],
)
@on_gpus(1)
def test_a_real_set_up_resumes_from_a_background_checkpoint(train, dir, setup):
    bare = train(None, None, setup=setup)
    plugins = {"backup": {**BY_STEP["backup"], "background": True}}
    train(dir, plugins, -signal.SIGKILL, setup=setup, die_at_tick=bare["ticks"] * 3 // 4 + 1)
    assert train(dir, plugins, setup=setup)["result"] == bare["result"]


@pytest.mark.slow
@under("lightning", "transformers")
@on_gpus(1)
def test_a_large_model_goes_to_the_background_by_default_and_resumes(train, dir):
    bare = train(None, None, setup="large")
    result, said = kill_and_resume(train, dir, bare["ticks"], setup="large")
    assert result == bare["result"] and "not identical" not in said
    lines = map(json.loads, (dir / ".callbox/audit.jsonl").read_text().splitlines())
    ways = [line["background"] for line in lines if "background" in line]
    assert ways[0] and ways.count(True) > bare["ticks"] // 3


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param("", marks=under("keras", "lightning")),
        pytest.param("swap", marks=under("lightning")),
    ],
)
def test_the_best_model_is_the_one_that_was_validated(train, dir, variant):
    plugins, job = {**BY_EPOCH, "stop": STOP}, {"setup": "validated_loss", "variant": variant}
    straight = train(dir / "straight", plugins, **job)
    best = callbox.read(dir / "straight").state()["stop"]
    assert best["wait"] == PATIENCE and straight["result"] == pytest.approx(
        [best["best"]] * 2, 1e-5
    )
    train(dir / "killed", plugins, -signal.SIGKILL, die_at_tick=straight["ticks"] - 1, **job)
    assert train(dir / "killed", plugins, **job)["result"] == straight["result"]


@under("keras")
@pytest.mark.parametrize("variant", ["wrapped", "pair"])
def test_plateau_lowers_each_of_several_optimizers(train, dir, variant):
    monitor = "loss" if variant == "wrapped" else "gap"
    plateau = {"use": "plateau", "monitor": monitor, "mode": "min", "min_delta": 99, "patience": 1}
    plugins, job = {**BY_EPOCH, "plateau": plateau}, {"setup": "several_rates", "variant": variant}
    train(dir, plugins, -signal.SIGKILL, die_at_tick=3, **job)
    assert train(dir, plugins, **job)["result"] == pytest.approx([1e-4, 3e-4])


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param("schedules", marks=under("keras")),
        pytest.param("step_that_takes_the_iterator", marks=under("lightning")),
    ],
)
def test_a_cadence_that_cannot_be_kept_is_said_before_training(train, dir, setup):
    train(dir, BY_STEP, -signal.SIGKILL, setup=setup, die_at_tick=1)
    assert "resumes only from an epoch's end" in train.said


@under("lightning")
def test_a_module_that_could_never_resume_is_refused_at_the_start(train, dir):
    error = train(dir, BY_EPOCH, 1, setup="checkpoint_that_cannot_load")["error"]
    assert "leaves out head.bias" in error and callbox.read(dir).step == 0


@under("lightning")
def test_a_trial_run_leaves_nothing(train, dir):
    assert train(dir, PLUGINS, setup="trial_run")["result"] == 1
    assert not dir.exists()


@under("lightning")
def test_lightning_s_loaders_make_one_evaluation(train, dir):
    train(dir, {"log": PLUGINS["log"]}, setup="several_loaders")
    first = next(csv.DictReader((dir / "log/metrics.csv").open()))
    assert first["step"] == "4"
    assert first["val_loss/dataloader_idx_0"] and first["val_loss/dataloader_idx_1"]


@under("transformers")
def test_all_that_the_trainer_logs_reaches_plugins(train, dir):
    stop = {"use": "early-stop", "monitor": "eval_new_loss", "patience": 9}
    train(dir, {"log": PLUGINS["log"], "stop": stop}, setup="two_evaluation_sets_and_a_plateau")
    rows = [row for row in csv.DictReader((dir / "log/metrics.csv").open()) if row["eval_old_loss"]]
    assert [row["step"] for row in rows if row["eval_new_loss"]] == ["3", "6", "9", "12"]
    assert all(row["grad_norm"] and row["learning_rate"] for row in rows[1:])


@under("transformers")
@pytest.mark.parametrize("variant", ["vit", "mixtral"])
def test_renamed_weights_load_whole(train, dir, variant):
    bare = train(None, None, setup="architecture", variant=variant)["result"]
    job = {"setup": "saved_with_renamed_weights", "variant": variant}
    train(dir / "old", BY_STEP, -signal.SIGKILL, die_at_tick=6, **job)
    assert train(dir / "old", BY_STEP, setup="architecture", variant=variant)["result"] == bare
    job["setup"] = "best_model_from_pretrained"
    final, best = train(dir / "best", {"stop": STOP}, **job)["result"]
    assert final == best


@under("transformers")
def test_another_base_model_and_another_trainer_are_refused(train, dir):
    train(dir, BY_STEP, -signal.SIGKILL, setup="lora_on_a_random_base", die_at_tick=3)
    error = train(dir, BY_STEP, 1, setup="lora_on_a_random_base")["error"]
    assert error.startswith("ResumeError") and "embed_tokens.weight (model)" in error
    error = train(dir, BY_STEP, 1, setup="without_a_private_hook")["error"]
    assert "lacks `_run_epoch`" in error and "supports transformers 5." in error


@under("transformers", "xgboost", "lightgbm")
def test_a_killed_search_resumes(train, dir):
    bare = train(None, None, setup="search")
    train(dir / "{fit}", BY_STEP, -signal.SIGKILL, setup="search", die_at_tick=bare["ticks"] // 2)
    resumed = train(dir / "{fit}", BY_STEP, setup="search")
    assert resumed["result"] == bare["result"]
    assert resumed["ticks"] == bare["ticks"] - bare["ticks"] // 2 + 1


@under("keras", "lightning", "transformers", "xgboost", "lightgbm")
def test_a_direction_that_the_framework_declares_is_followed(train, dir):
    names = {"transformers": "eval_fit", "keras": "val_fit", "lightning": "val_fit"}
    best = {"use": "best-model", **({"monitor": names[train.name]} if train.name in names else {})}
    train(dir, {"best": best}, setup="declared_direction")
    assert callbox.read(dir).state()["best"]["direction"] == "max"
