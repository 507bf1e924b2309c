"""The allow-list, as one `TABLE` for each library. A table must not import its library, unless it
is asked for only once the library is in use."""

MODULES = {
    "PIL": "PIL",
    "accelerate": "accelerate",
    "callbox": "own",
    "datasets": "datasets",
    "gc": "gc",
    "jaxlib": "jax",
    "keras": "keras",
    "lightning": "lightning",
    "lightning_utilities": "lightning_utilities",
    "matplotlib": "matplotlib",
    "mlflow": "mlflow",
    "pandas": "pandas",
    "peft": "peft",
    "sklearn": "sklearn",
    "tensorboardX": "tensorboard",
    "tensorflow": "tensorflow",
    "torch": "torch",
    "torchvision": "torchvision",
    "tqdm": "tqdm",
    "transformers": "transformers",
    "wandb": "wandb",
}
"""The module here that has each package's table."""

OTHER_NAMES = {
    r"(keras\.src\.backend(?=\.ops\b)|keras\.src)": "keras",
    r"(pytorch_lightning|lightning_fabric|lightning\.(pytorch|fabric))": "lightning",
}
"""For code that is published under several names, the one that its table uses."""
