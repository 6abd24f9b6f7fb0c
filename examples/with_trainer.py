"""Trains a tiny Llama on packed documents with Hugging Face's `Trainer`, and resumes from its last checkpoint.

    slicewire serve documents.parquet
    torchrun --nproc-per-node 2 examples/with_trainer.py documents --stop-after 50
    torchrun --nproc-per-node 4 examples/with_trainer.py documents

The dataset has a list of tokens, `input_ids`. SLICEWIRE_SERVER names the server.
"""

import argparse
from pathlib import Path
from typing import Any

import slicewire
import torch
import transformers
from slicewire.transformers import Trainer


class StopAfter(transformers.TrainerCallback):
    """Stands in for a job that loses its machine just after a checkpoint."""

    def __init__(self, step: int | None) -> None:
        self.step = step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def show_rows(model: torch.nn.Module, _: Any, batch: dict[str, Any], output: Any) -> None:
    if model.training:
        sums = batch["input_ids"].sum(1).tolist()
        print(f"loss {output.loss.item():.3f} on the rows (sum of tokens) {sums}\n", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--vocabulary", type=int, default=50_257)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    parser.add_argument("--output", type=Path, default=Path("checkpoints"))
    options = parser.parse_args()

    documents = slicewire.connect()[options.dataset].select(pack={"columns": ["input_ids"], "size": 128, "mode": "fit"})
    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=options.vocabulary, **sizes))
    model.register_forward_hook(show_rows, with_kwargs=True)
    arguments = transformers.TrainingArguments(
        str(options.output),
        num_train_epochs=options.epochs,
        per_device_train_batch_size=4,
        learning_rate=3e-3,
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
    )
    trainer = Trainer(
        model,
        arguments,
        train_dataset=documents.select(fraction={"seed": 0, "stop": 0.9}),
        eval_dataset=documents.select(fraction={"seed": 0, "start": 0.9}),
        callbacks=[StopAfter(options.stop_after)],
    )
    trainer.train(resume_from_checkpoint=any(options.output.glob("checkpoint-*")))
    trainer.evaluate()


if __name__ == "__main__":
    main()
