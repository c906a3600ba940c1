"""transformers.generate on one thread, in inference mode, with each request sorted by length."""

import warnings

import torch
import transformers

from .task import BEAM, NEW_TOKENS, Task, longest_translation


class Transformers:
    def __init__(self, task: Task) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.translates = task.translates
        self.tokeniser = transformers.AutoTokenizer.from_pretrained(task.folder)
        if not task.translates:
            self.tokeniser.padding_side = "left"
            self.tokeniser.pad_token = self.tokeniser.eos_token
        kind = transformers.AutoModelForSeq2SeqLM if task.translates else transformers.AutoModelForCausalLM
        self.model = kind.from_pretrained(task.folder, dtype=torch.float32).eval()
        self.weight_bytes = sum(weight.numel() for weight in self.model.parameters()) * (1 if task.int8 else 4)
        if task.int8:
            warnings.simplefilter("ignore")
            torch.ao.quantization.quantize_dynamic(self.model, {torch.nn.Linear}, torch.qint8, inplace=True)

    def generate(self, lines: list[str]) -> list[str]:
        inputs = self.tokeniser(lines, padding=True, return_tensors="pt")
        length = inputs.input_ids.shape[1]
        if self.translates:
            lengths = {"max_new_tokens": longest_translation(length)}
        else:
            lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        with torch.inference_mode():
            outputs = self.model.generate(**inputs, num_beams=BEAM, early_stopping=True, **lengths)
        return list(
            self.tokeniser.batch_decode(outputs[:, 0 if self.translates else length :], skip_special_tokens=True)
        )

    def decode(self, lines: list[str], batch_size: int) -> list[str]:
        ordered = sorted(lines, key=lambda line: len(self.tokeniser(line).input_ids)) if batch_size > 1 else lines
        return [text for i in range(0, len(ordered), batch_size) for text in self.generate(ordered[i : i + batch_size])]
