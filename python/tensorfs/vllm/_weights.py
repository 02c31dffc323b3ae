"""What the load format and the weight-transfer backend share: one version, into one model."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist

import tensorfs
from tensorfs._arguments import options, step_name
from tensorfs._weights._choosing import Choice, chosen
from tensorfs._weights._versions import Deadline, Manifest, pieces_of
from tensorfs.torch._parts import PartReader, Parts
from tensorfs.vllm import _importing, _served

with _importing():
    from vllm.distributed import get_dp_group, get_pp_group, get_tp_group

_BUDGET_MIN = 1 << 20
_Value = TypeVar("_Value")


@dataclasses.dataclass
class Source:
    """Which weights, and how they are read. Without a `version`, it is the newest."""

    step: str
    version: int | None = None
    budget: int | None = None
    timeout: float | None = None
    lazy: bool = True

    def __post_init__(self) -> None:
        self.step = step_name(self.step)
        options(self.timeout)
        for name, least in ("version", 1), ("budget", _BUDGET_MIN):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise ValueError(f"tensorfs's {name} is a number from {least} up, not {value!r}")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Source":
        names = [field.name for field in dataclasses.fields(cls)]
        if "step" not in given or given.keys() - names:
            raise ValueError(
                f"tensorfs takes a step, and may take {', '.join(names[1:])}, as in"
                f' {{"step": "policy"}}; it was given {dict(given)}'
            )
        return cls(**given)


def gather(own: _Value) -> list[_Value]:
    """From every worker of this engine."""
    values = [own]
    for group in get_tp_group(), get_pp_group():
        each = [values] * group.world_size
        dist.all_gather_object(each, values, group.cpu_group)
        values = [value for some in each for value in some]
    return values


def is_last_worker() -> bool:
    return bool(get_tp_group().is_last_rank and get_pp_group().is_last_rank)


def _without_lora(names: Iterable[str]) -> set[str]:
    return {name.replace(".base_layer.", ".") for name in names}


def parameters_of(model: torch.nn.Module) -> set[str]:
    return _without_lora(name for name, _ in model.named_parameters())


class Version:
    """One that is kept for this worker."""

    def __init__(self, fs: tensorfs.Connection, source: Source, manifest: Manifest) -> None:
        self.source, self.manifest = source, manifest
        self.reader = PartReader(fs, source.step, manifest, source.budget, source.timeout)

    def __str__(self) -> str:
        return f"version {self.manifest['version']} of step {self.source.step}"

    def expected_parts(self, model: torch.nn.Module) -> Parts:
        """What the model took of the last version. Raises if this one does not have that."""
        shapes, parts = vars(model).get("_tensorfs_last_load", ({}, None))
        if parts is None:
            is_alone = get_tp_group().world_size == get_pp_group().world_size == 1
            return self.reader.whole() if is_alone else {}
        for name, shape in shapes.items():
            if self.manifest["tensors"].get(name, {"shape": None})["shape"] != shape:
                raise ValueError(f"{self} has no tensor {name} of shape {shape}")
        return dict(parts)

    def load_into(self, model: Any, model_config: Any, wanted: set[str]) -> None:
        """Raises afterwards if one of those parameters was left out."""
        loaded = model.load_weights(
            (name, tensor if self.source.lazy else tensor.elements())
            for name, tensor in self.reader.tensors()
        )
        # A quantized model has parameters that no checkpoint gives.
        if loaded is not None and model_config.quantization is None:
            missing = sorted(wanted - _without_lora(loaded))
            if missing:
                raise ValueError(f"{self} has nothing for {', '.join(missing[:8])}")

    def note_loaded(self, model: torch.nn.Module) -> None:
        used = self.reader.used
        shapes = {name: self.manifest["tensors"][name]["shape"] for name in used}
        vars(model)["_tensorfs_last_load"] = shapes, used
        # Numbers begin again in a step that was removed, and the keys of pieces do not.
        keys = repr((self.source.step, self.manifest["version"], sorted(pieces_of(self.manifest))))
        _served.weights = hashlib.sha256(keys.encode()).hexdigest()


@contextlib.contextmanager
def opened(source: Source, is_agreed: bool) -> Iterator[Version]:
    """Waits for the version. If it `is_agreed`, every worker calls this, and gets the same one."""
    # Their ranks share experts, and take their calls one by one, so they cannot be asked here.
    if source.version is None and get_dp_group().world_size > 1:
        raise ValueError("give tensorfs a version, so that data-parallel ranks load the same one")
    choice = Choice(None, source.version, gather if is_agreed else None)
    try:
        fs = tensorfs.connect()
    except OSError:
        choice.give_up()
        raise
    with fs, chosen(fs, source.step, choice, Deadline(source.timeout)) as manifest:
        version = Version(fs, source, manifest)
        with contextlib.closing(version.reader):
            yield version
