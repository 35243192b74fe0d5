"""Frozen models from Hugging Face, by name or folder. Only safetensors are read, and no remote code is run."""

import os
from contextlib import suppress
from typing import Any

import torch

from tercet.common.errors import UserError

# The commits that the recipes were made with. Any other model is taken as it was first downloaded.
REVISIONS = {
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}


def load_pretrained(name: str, kind: str, **options: Any) -> Any:
    """`kind` is a class of `transformers`, such as AutoTokenizer. `name` may end in `@revision`.

    What is on this machine already is used without asking the network.
    """
    try:
        import transformers
        from huggingface_hub import try_to_load_from_cache
    except ImportError:
        raise UserError(f"{name} needs transformers: pip install transformers sentencepiece protobuf") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def load(source: str, **where: Any) -> Any:
        with torch.random.fork_rng(devices=[]):  # loading must not move the run's random state
            loaded = getattr(transformers, kind).from_pretrained(source, trust_remote_code=False, **where, **options)
        # Without its vocabulary file, some versions make a tokenizer that knows only its own marks.
        if kind == "AutoTokenizer" and len(loaded) <= len(loaded.all_special_ids):
            raise OSError("its tokenizer has no vocabulary")
        return loaded

    try:
        if os.path.isdir(name):
            return load(name)
        repository, _, revision = name.partition("@")
        revision = revision or REVISIONS.get(repository, "main")
        config = try_to_load_from_cache(repository, "config.json", options.get("cache_dir"), revision)
        if isinstance(config, str):
            with suppress(Exception):  # another of its files may not be here yet
                return load(os.path.dirname(config))
        return load(repository, revision=revision)
    except Exception as error:  # the hub's clients raise many kinds
        reason = " ".join(str(error).split())[:200]
        raise UserError(
            f"{name}: cannot be loaded ({reason}); check the name and the network, or name a folder"
        ) from None


def load_frozen(name: str, kind: str = "AutoModel") -> Any:
    """The model in float32 on the CPU. transformers fills what a file lacks with noise; that is refused here."""
    model, report = load_pretrained(
        name, kind, use_safetensors=True, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
    )
    misshapen = [entry if isinstance(entry, str) else entry[0] for entry in report["mismatched_keys"]]
    # Sentence encoders are saved without BERT's pooler, which nothing here uses.
    random = sorted(key for key in [*report["missing_keys"], *misshapen] if not key.startswith("pooler."))
    if random:
        raise UserError(
            f"{name}: its weights do not fit its config.json ({random[0]} and {len(random) - 1} more would be random); "
            "download it again, or name another model"
        )
    return model.eval().requires_grad_(False)
