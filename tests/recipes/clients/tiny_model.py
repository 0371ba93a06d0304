"""tiny_model.py HF_HOME NAME TEXTS: writes a tiny GPT-2 as `hf download NAME` would, and texts."""

import hashlib
import json
import random
import sys
from pathlib import Path

import tokenizers
import transformers

home, name, texts = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
COMMIT = "0" * 40
WORDS = [f"w{number}" for number in range(1000)]

repository = home / "hub" / f"models--{name.replace('/', '--')}"
snapshot = repository / "snapshots" / COMMIT
vocabulary = {word: number for number, word in enumerate(["<end>", *WORDS])}
splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<end>"))
splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="<end>")
tokenizer.save_pretrained(snapshot)
shape = {"n_embd": 320, "n_layer": 1, "n_head": 2, "n_positions": 64}
config = transformers.GPT2Config(
    vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=0, **shape
)
transformers.GPT2LMHeadModel(config).save_pretrained(snapshot)

(repository / "blobs").mkdir()
for path in list(snapshot.iterdir()):
    blob = path.rename(repository / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest())
    path.symlink_to(f"../../blobs/{blob.name}")
(repository / "refs").mkdir()
(repository / "refs/main").write_text(COMMIT)

texts.mkdir()
rng = random.Random(0)
for part in range(2):
    rows = ({"text": " ".join(rng.choices(WORDS[:50], k=20))} for _ in range(300))
    (texts / f"part-{part}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
