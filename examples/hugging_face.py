"""Fine-tunes a language model with Hugging Face's Trainer. It knows nothing of Stoker.

The data is a folder of JSON Lines files, each line with a "text". Start it with torchrun.
"""

import argparse
import os
from pathlib import Path

import datasets
import torch
import transformers


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a name on the Hub, or a folder")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the checkpoints")
    parser.add_argument("--steps", type=int, default=30)
    return parser.parse_args()


def newest_whole_checkpoint(folder):
    """Pass over a checkpoint that a crash cut short. Trainer writes its state file last."""
    whole = [path.parent for path in folder.glob("checkpoint-*/trainer_state.json")]
    return max(whole, key=lambda path: int(path.name.split("-")[1]), default=None)


def main():
    options = parse_options()
    checkpoint = newest_whole_checkpoint(options.out)
    if checkpoint == options.out / f"checkpoint-{options.steps}":
        # Trainer would take one step more.
        print(f"The training is finished already: see {checkpoint}.")
        return
    on_cpu = not torch.cuda.is_available()
    if on_cpu:
        # Several ranks would otherwise resume on "cpu:0", which torch.load refuses.
        os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    arguments = transformers.TrainingArguments(
        str(options.out),
        max_steps=options.steps,
        save_steps=10,
        save_total_limit=2,
        logging_steps=10,
        disable_tqdm=True,
        use_cpu=on_cpu,
        ddp_backend="gloo" if on_cpu else "nccl",
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.eos_token
    with arguments.main_process_first(local=False):
        texts = datasets.load_dataset("json", data_dir=str(options.data), split="train")
        tokens = texts.map(
            lambda rows: tokenizer(rows["text"], truncation=True, max_length=64), batched=True
        )
    trainer = transformers.Trainer(
        model,
        arguments,
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=tokens,
    )
    trainer.train(resume_from_checkpoint=checkpoint)


if __name__ == "__main__":
    main()
