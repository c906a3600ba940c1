"""DyNet's command-line flags. As in DyNet, they stay in sys.argv for the program to read too."""

from collections.abc import Sequence
from dataclasses import dataclass

_IGNORED_FLAGS = ("mem", "autobatch", "profiling")
_FLAGS = ("seed", "weight-decay", "gpus", "devices", *_IGNORED_FLAGS)


@dataclass
class Settings:
    """A seed of 0 is drawn at random. `device` is DyNet's name for it."""

    seed: int = 0
    weight_decay: float = 0.0
    device: str = "CPU"

    def request_gpus(self, count: int) -> None:
        self.request_devices([f"GPU:{index}" for index in range(count)])

    def request_devices(self, names: Sequence[str]) -> None:
        if len(names) > 1:
            raise NotImplementedError(f"dyngraph.dynet runs on one device, not on {', '.join(names)}")
        if names and names[0] != "CPU" and not names[0].startswith("GPU:"):
            raise ValueError(f"there is no device {names[0]!r}")
        self.device = names[0] if names else "CPU"


def _apply(settings: Settings, name: str, value: str) -> None:
    if name == "seed":
        settings.seed = int(value)
    elif name == "weight-decay":
        settings.weight_decay = float(value)
    elif name == "gpus":
        settings.request_gpus(int(value))
    elif name == "devices":
        settings.request_devices(value.split(","))


def read_flags(arguments: Sequence[str]) -> Settings:
    settings = Settings()
    words = iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        name = flag.replace("_", "-").removeprefix("--dynet-")
        if not flag.startswith(("--dynet-", "--dynet_")):
            continue
        if name == "viz":
            raise NotImplementedError("--dynet-viz is not supported; print_text_graphviz() draws the graph")
        if name == "gpu":
            settings.request_gpus(1)
        elif name in _FLAGS:
            value = value if equals else next(words, "")
            try:
                _apply(settings, name, value)
            except ValueError as error:
                raise ValueError(f"{flag} {value}: {error}") from None
    return settings
