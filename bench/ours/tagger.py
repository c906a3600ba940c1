"""The tagger, a sentence at a time and a node for each token, in Python."""

from protocol import EMBEDDING, HIDDEN, MIDDLE, Sentence, Task, read_task, serve

import dyngraph as dg


class Tagger:
    def __init__(self, task: Task) -> None:
        self.model = dg.Model(seed=1)
        self.words = self.model.add_table("words", (task.words, EMBEDDING))
        self.forward = dg.RNN(self.model, "forward", EMBEDDING, HIDDEN)
        self.backward = dg.RNN(self.model, "backward", EMBEDDING, HIDDEN)
        self.hidden = dg.Linear(self.model, "hidden", 2 * HIDDEN, MIDDLE, bias=False)
        self.output = dg.Linear(self.model, "output", MIDDLE, task.tags, bias=False)
        self.trainer = dg.Trainer(self.model, "adam")
        self.graph = dg.Graph()
        self.graph.sharing = task.sharing

    def save(self, path: str) -> None:
        """The protocol's LSTMs have no layer number in their names."""
        renamed = dg.Model()
        for parameter in self.model:
            renamed.add(parameter.name.replace("/0/", "/"), parameter.shape).set_value(parameter.value())
        renamed.save(path)

    def update(self, sentence: Sentence, style: frozenset[str]) -> float:
        words, tags = sentence
        self.graph.clear()
        inputs = [dg.lookup(self.graph, self.words, word) for word in words]
        left, _ = self.forward(inputs)
        right, _ = self.backward(inputs[::-1])
        losses = [
            dg.cross_entropy(self.output(dg.tanh(self.hidden(dg.concat([a, b])))), tag)
            for a, b, tag in zip(left, reversed(right), tags, strict=True)
        ]
        return self.trainer.step(dg.sum(losses))


def main() -> None:
    task = read_task()
    tagger = Tagger(task)
    if task.save:
        tagger.save(task.save)
    serve(task, tagger.update)


if __name__ == "__main__":
    main()
