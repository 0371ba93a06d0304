"""Secrets are found however they are given, and what only resembles one is left alone."""

import json
import shlex
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import run

from stoker.redaction import Redactor, quote

KEY = "0a1b2c3d4e5f" * 3


@pytest.mark.parametrize(
    "line",
    [
        "train --token swordfish",
        "train --token 'swordfish'",
        "train --hub_token=swordfish --lr 3",
        "train --api-key=swordfish",
        "train --apiKey swordfish",
        "train --fp16 --password swordfish",
        "train wandb.api_key=swordfish",
        "train +logger.wandb.api_key=swordfish",
        "train --set token=swordfish",
        "train --set=token=swordfish",
        "export WANDB_API_KEY=swordfish",
        'export A=1 AWS_SECRET_ACCESS_KEY="swordfish"; train',
        "export HF_TOKEN=${HF_TOKEN:-swordfish}",
        "env PGPASSWORD=swordfish train",
        "wandb login swordfish",
        "wandb login --relogin swordfish",
        "wandb login --host https://example.invalid swordfish",
        "train --store postgresql://me:swordfish@example.invalid/runs",
        "train --store redis://:swordfish@example.invalid",
        "train 'https://example.invalid/a?x=1&token=swordfish&y=2'",
        """train --options '{"api_key": "swordfish"}'""",
        "curl -u me:swordfish example.invalid",
        "curl -H 'Authorization: Bearer swordfish123456' example.invalid",
        f"train hf_swordfish{KEY}",
        f"train ghp_swordfish{KEY}",
        f"train sk-proj-swordfish{KEY}",
        f"train --comet-key swordfish{KEY}",
        "train --use_auth_token swordfishSEC111",
        "train --use-auth-token=swordfish4711x",
        "export OPENAI_KEY=swordfish",
        "train --db-pass swordfish",
        "train --pwd swordfish2",
        "train --credentials me:swordfish123",
        "train --key 4swordfishZ",
        "train 'https://example.invalid/a?sv=2&sig=swordfish%2BZ9'",
        "train 'https://example.invalid/a?X-Amz-Signature=0f3swordfish'",
        "train --token swordfish --again swordfish",
    ],
)
def test_a_secret_is_hidden_in_a_line_in_words_and_in_json(line):
    hidden = Redactor({}).text(line)
    assert "swordfish" not in hidden and hidden.split()[0] == line.split()[0]
    assert Redactor({}).text(hidden) == hidden
    for words in shlex.split(line), ["bash", "-c", line], ["x", json.dumps({"setup": [line]})]:
        redacted = Redactor({}).words(words)
        assert "swordfish" not in str(redacted) and len(redacted) == len(words)
        assert Redactor({}).words(redacted) == redacted


@pytest.mark.parametrize(
    "line",
    [
        "train --tokenizer gpt2 --max_tokens 512 --tokens train.bin --token-file my/token.txt",
        "train --pad_token PAD --eos_token='</s>' ms_per_token=12.5 --image_token 32000",
        "train --sort_key length --key-dim 64 label_key=image --primary-key id",
        "train --metric_key val/top1_acc --id-key PatientID --credentials ~/id1234.json --pass 2",
        "train --auth basic --first-pass forward --feature_key layer4.conv2 --key train_2017",
        "train --use_auth_token data.csv --token --fast --token true --no-password host",
        'train --token $HF_TOKEN --api-key="${KEY}" --password "$(cat file)" --token {out}',
        "export TOKENIZERS_PARALLELISM=false HF_TOKEN_PATH=/a/b PWD=/home/me",
        "train --endpoint tcp://n1:29500/a@b ssh://git@example.invalid/a task-specific-heads-2",
        "SyntaxError: unexpected token: paren",
        "wandb login",
    ],
)
def test_what_is_no_secret_stays(line):
    environment = {"PWD": "/home/me", "TOKENIZER": "gpt2", "MAX_TOKENS": "512"}
    assert Redactor(environment).text(line) == line
    assert Redactor(environment).words(shlex.split(line)) == shlex.split(line)


def test_a_variables_value_is_hidden_anywhere_and_named():
    redactor = Redactor(
        {"MY_SECRET": "swordfish", "MINE": "carp", "STOKER_SETUP": "A_TOKEN=herring"}
    )
    assert redactor.words(
        ["swordfish", "--token", "carp", "a herring", "--password=two words"]
    ) == [
        *("<secret:$MY_SECRET>", "--token", "<secret:$MINE>", "a <secret:A_TOKEN>"),
        "--password=<secret:PASSWORD>",
    ]
    assert redactor.fields({"env": {"HF_TOKEN": "trout"}, "n": [1]}) == {
        "env": {"HF_TOKEN": "<secret:HF_TOKEN>"},
        "n": [1],
    }


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.text("a7 '\"$`\\;&=é", max_size=8), st.text("a '\"$`\\\n", max_size=4))
def test_a_shell_gets_the_words_back(secret, other):
    environment = {"HF_TOKEN": f"sword-{secret}-fish"}
    words = [f"--token={environment['HF_TOKEN']}", f"{other} {environment['HF_TOKEN']} {other}"]
    line = " ".join(map(quote, Redactor(environment).words(words)))
    assert "sword" not in line
    assert (
        run("bash", "-c", f"printf '%s\\0' {line}", env=environment).stdout.split("\0")[:-1]
        == words
    )


@pytest.mark.parametrize(
    "part", ["a", "a=", "--a ", "://a:", "a='", "wandb login --a ", "sk-", "curl "]
)
def test_a_long_line_is_quick(part):
    started = time.process_time()
    Redactor({}).text(part * (65536 // len(part)))
    assert time.process_time() - started < 2
