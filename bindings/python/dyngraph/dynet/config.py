"""What `import dynet_config` gives after install(). Its settings replace the --dynet-* flags."""

from collections.abc import Sequence
from typing import Any

from ._graph import DynetParams

_config: dict[str, Any] = {}


def _apply(**changes: object) -> None:
    params = DynetParams()
    params.from_config(_config | changes)
    params.init()
    _config.update(changes)


def set(
    mem: str | int = "512",
    random_seed: int = 0,
    autobatch: int = 0,
    profiling: int = 0,
    weight_decay: float = 0,
    shared_parameters: int = 0,
    requested_gpus: int = 0,
    gpu_mask: Sequence[int] | None = None,
) -> None:
    _apply(
        mem=mem,
        seed=random_seed,
        autobatch=autobatch,
        profiling=profiling,
        weight_decay=weight_decay,
        shared_params=shared_parameters,
        requested_gpus=requested_gpus,
        gpu_mask=list(gpu_mask or ()),
    )


def set_gpu(flag: bool = True) -> None:
    if not _config:
        set()
    _apply(requested_gpus=int(flag))


def gpu() -> bool | None:
    return True if _config.get("requested_gpus") else None


def get() -> dict[str, Any] | None:
    return dict(_config) or None
