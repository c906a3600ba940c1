"""The tagger, a sentence at a time, as a program for DyNet's Python package."""

from typing import Any

import dynet as dy
from protocol import EMBEDDING, HIDDEN, MIDDLE, Sentence, Task, read_task, serve


class Tagger:
    """Styles: `joint` has one output layer for the sentence, and `hoisted` one input product for each direction."""

    def __init__(self, task: Task) -> None:
        self.model = dy.ParameterCollection()
        self.words = self.model.add_lookup_parameters((task.words, EMBEDDING))
        self.forward = dy.VanillaLSTMBuilder(1, EMBEDDING, HIDDEN, self.model)
        self.backward = dy.VanillaLSTMBuilder(1, EMBEDDING, HIDDEN, self.model)
        self.hidden = self.model.add_parameters((MIDDLE, 2 * HIDDEN))
        self.output = self.model.add_parameters((task.tags, MIDDLE))
        self.trainer = dy.AdamTrainer(self.model)
        self.trainer.set_clip_threshold(0)
        self.forget_bias = [float(HIDDEN <= i < 2 * HIDDEN) for i in range(4 * HIDDEN)]
        if task.load:
            self.load(task.load)
        if task.save:
            self.save(task.save)

    def weights(self) -> dict[str, Any]:
        named = {"hidden/w": self.hidden, "output/w": self.output}
        for name, lstm in ("forward", self.forward), ("backward", self.backward):
            named |= {f"{name}/{part}": weight for part, weight in zip("wub", lstm.get_parameters()[0], strict=True)}
        return named

    def load(self, path: str) -> None:
        from safetensors.numpy import load_file

        saved = load_file(path)
        self.words.init_from_array(saved["words"])
        for name, weight in self.weights().items():
            weight.set_value(saved[name])

    def save(self, path: str) -> None:
        from safetensors.numpy import save_file

        named = {"words": self.words, **self.weights()}
        save_file({name: weight.as_array().astype("float32") for name, weight in named.items()}, path)

    def hoisted(self, lstm: Any, words: list[int]) -> list[Any]:
        w, u, b = lstm.get_parameters()[0]
        bias = b + dy.inputVector(self.forget_bias)
        projected = dy.affine_transform([bias, w, dy.lookup_batch(self.words, words)])
        outputs: list[Any] = []
        c = dy.zeros(HIDDEN)
        for t in range(len(words)):
            sums = dy.pick_batch_elem(projected, t)
            if outputs:
                sums = dy.affine_transform([sums, u, outputs[-1]])
            squashed = dy.logistic(dy.pick_range(sums, 0, 3 * HIDDEN))
            gates = dy.concatenate([squashed, dy.tanh(dy.pick_range(sums, 3 * HIDDEN, 4 * HIDDEN))])
            c = dy.vanilla_lstm_c(c, gates)
            outputs.append(dy.vanilla_lstm_h(c, gates))
        return outputs

    def update(self, sentence: Sentence, style: frozenset[str]) -> float:
        words, tags = sentence
        dy.renew_cg()
        if "hoisted" in style:
            left, right = self.hoisted(self.forward, words), self.hoisted(self.backward, words[::-1])
        else:
            inputs = [self.words[word] for word in words]
            left = self.forward.initial_state().transduce(inputs)
            right = self.backward.initial_state().transduce(inputs[::-1])
        states = [dy.concatenate([a, b]) for a, b in zip(left, reversed(right), strict=True)]
        if "joint" in style:
            logits = self.output * dy.tanh(self.hidden * dy.concatenate_to_batch(states))
            loss = dy.sum_batches(dy.pickneglogsoftmax_batch(logits, tags))
        else:
            scores = [self.output * dy.tanh(self.hidden * state) for state in states]
            loss = dy.esum([dy.pickneglogsoftmax(row, tag) for row, tag in zip(scores, tags, strict=True)])
        value: float = loss.scalar_value()
        loss.backward()
        self.trainer.update()
        return value


def main() -> None:
    task = read_task()
    serve(task, Tagger(task).update)


if __name__ == "__main__":
    main()
