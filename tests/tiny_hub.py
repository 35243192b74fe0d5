"""Hugging Face models of a few kilobytes with random weights, so that tests need no download."""

import pytest

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a b c . chair lamp table mug tree"


@pytest.fixture(scope="session")
def hub_models(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**sizes, "vocab_size": len(WORDS.split()), "max_position_embeddings": 16}
    vision = {**sizes, "image_size": 32, "patch_size": 16}
    marks = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    models = {
        "bert": transformers.BertModel(transformers.BertConfig(**text)),
        "siglip": transformers.SiglipModel(transformers.SiglipConfig(text_config=text | marks, vision_config=vision)),
    }
    folders = {}
    for name, model in models.items():
        folder = tmp_path_factory.mktemp(name)
        (folder / "vocab.txt").write_text("\n".join(WORDS.split()))
        transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
        model.save_pretrained(folder)
        folders[name] = str(folder)
    return folders
