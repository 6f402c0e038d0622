import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.slow

CLUES, WORDS = ["dull", "fine"], [f"w{number}" for number in range(30)]


@pytest.fixture
def transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "kernels", None)  # or it would import tests/kernels
    monkeypatch.setenv("USE_HUB_KERNELS", "0")
    return pytest.importorskip("transformers")


@pytest.fixture
def folder(tmp_path, transformers):
    """A tiny BERT, and sentences of random words, of which one gives the class."""
    random = np.random.default_rng(0)
    for clue in CLUES:
        rows = [[clue, *random.choice(WORDS, random.integers(2, 12))] for _ in range(200)]
        (tmp_path / clue).write_text("\n".join(" ".join(random.permutation(r)) for r in rows))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CLUES, *WORDS]
    tokenizer = transformers.BertTokenizer({token: at for at, token in enumerate(tokens)})
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)
    transformers.set_seed(0)
    transformers.BertModel(config).save_pretrained(tmp_path)
    yield tmp_path
    torch.compiler.reset()


def test_the_telling_word_is_learnt(folder, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    files = [str(folder / clue) for clue in CLUES]
    options = ["--model", str(folder), "--steps", "120", "--lr", "0.005"]
    # One graph trains and one tests, whatever the lengths.
    with torch._dynamo.config.patch(recompile_limit=2, fail_on_recompile_limit_hit=True):
        import_module("fine_tune_transformers").main([*files, *options])
    assert capsys.readouterr().out.endswith("test accuracy 100.00%\n")


def test_the_trainer_of_transformers_saves_a_checkpoint_that_loads(folder, transformers):
    pytest.importorskip("accelerate")
    from interop.compiling import labels_of

    load = transformers.AutoModelForSequenceClassification.from_pretrained
    model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    texts = [(folder / clue).read_text().splitlines()[:16] for clue in CLUES]
    data = [{**tokenizer(text), "label": label} for label in (0, 1) for text in texts[label]]
    arguments = transformers.TrainingArguments(folder / "run", max_steps=4, use_cpu=True)
    # Its torch_compile_backend= takes only the names that accelerate lists.
    model.compile(backend="wingrad")
    before = model.classifier.weight.detach().clone()
    trainer = transformers.Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)
    _, labels = labels_of(trainer.train)
    assert {label.name for label in labels if label.runner == "Wingrad"} == {"forward", "backward"}
    saved = load(folder / "run" / "checkpoint-4").state_dict()
    assert not torch.equal(saved["classifier.weight"], before)
    assert all(torch.equal(saved[name], x) for name, x in model.state_dict().items())
