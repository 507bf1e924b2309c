"""The names of settings that do not shape a model. Any other name is taken to."""

# These say where, how fast or how loudly training runs.
_INCIDENTAL = """
    cache_dir checkpoint_dir ckpt_dir default_root_dir log_dir logdir logging_dir out_dir outdir
    output_dir output_path results_dir run_dir save_dir save_path tmp_dir work_dir
    exp_name experiment_name job_id job_name run_id run_name wandb wandb_entity wandb_project
    device devices gpu gpus local_rank master_port n_jobs nthread num_threads num_workers workers
    persistent_workers pin_memory prefetch_factor world_size
    log_every log_every_n_steps log_interval log_level logging_steps print_freq verbose verbosity
    save_every save_freq save_interval save_steps resume resume_from_checkpoint
"""
# These say how long training goes on. They name a fit, and raising one continues a run.
_LENGTHS = """
    epochs max_epochs n_epochs num_epochs num_train_epochs total_epochs
    steps max_steps max_train_steps num_steps num_train_steps total_steps train_steps
    decay_steps num_training_steps t_max t_total total_iters
    iterations max_iters num_iterations num_boost_round num_rounds rounds
    patience early_stopping_patience early_stopping_round early_stopping_rounds
"""
INCIDENTAL, LENGTHS = frozenset(_INCIDENTAL.split()), frozenset(_LENGTHS.split())
RATES = frozenset(("learning_rate", "lr"))
BOOSTING_RATES = frozenset(("eta", "shrinkage_rate"))


def last_word(name: object) -> str:
    """`num_workers` for `data.num_workers`, `--num-workers` and `_num_workers`."""
    word = str(name).replace("/", ".").rpartition(".")[2]
    return word.lower().replace("-", "_").lstrip("_")
