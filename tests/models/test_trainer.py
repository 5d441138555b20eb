"""transformers' Trainer with narrowcast's AdamW."""

import torch
import transformers
from training import all_bits

from narrowcast.optim import AdamW


def test_it_learns_and_resumes_with_the_same_bits(tmp_path):
    def run(folder, checkpoint=None):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        config = transformers.LlamaConfig(vocab_size=16, num_hidden_layers=1, **sizes)
        model = transformers.LlamaForCausalLM(config).bfloat16()
        arguments = transformers.TrainingArguments(
            str(folder), max_steps=12, save_steps=6, logging_steps=1, use_cpu=True, report_to=[]
        )
        rows = [(torch.arange(12) + start) % 16 for start in range(16)]
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=[{"input_ids": row, "labels": row} for row in rows],
            optimizer_cls_and_kwargs=(AdamW, {"lr": 0.03, **({"seed": 1} if checkpoint else {})}),
        )
        trainer.train(resume_from_checkpoint=checkpoint)
        assert isinstance(trainer.optimizer.optimizer, AdamW)
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return all_bits(trainer.optimizer), losses

    whole, losses = run(tmp_path / "whole")
    assert losses[-1] < losses[0] / 2
    assert run(tmp_path / "resumed", str(tmp_path / "whole/checkpoint-6"))[0] == whole
