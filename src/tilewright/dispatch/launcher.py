"""Runs a call on plain memory.

A warm call probes its arrays, finds what was prepared for them with one look-up, and launches. Any other call
is staged: its arguments are checked and converted, and it enters the warm path again. Calls are prepared only
for arrays that staging leaves alone, so finding one proves that the arguments are valid.
"""

import os
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tilewright.backends import BACKEND_NAMES, backend_for, backend_named, find_device
from tilewright.dispatch import staging
from tilewright.dispatch.arrays import NUMPY_ARRAYS, is_tensor, torch_tensors, view_of, view_on
from tilewright.dispatch.complex_kernel import complex_kernel
from tilewright.dispatch.loading import load_kernel
from tilewright.dispatch.prepared import AnyRows, CallKind, Prepared
from tilewright.dispatch.recorder import is_recording_calls, record
from tilewright.dispatch.rowless import grows_by_rows, rowless
from tilewright.kernel.calling import FARTHEST_DIAGONAL, Array, Bindings, CallReader, Packed
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import FLOAT32, PRODUCT_FLOATS, PRODUCT_INTEGERS, DType
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ARGUMENTS, B_ROLES, SUM_SCALES, Op, Precision
from tilewright.problem.type_rules import check_precision

T = TypeVar("T")

MOST_PREPARED = 4096
_ABSENT = (None, 0)
_FAR = FARTHEST_DIAGONAL
_OPTIONAL = ARGUMENTS.keys() - {"a", "b"}
_NAMES = {role: argument.spoken for role, argument in ARGUMENTS.items()} | {"out": "out"}


class Options(NamedTuple):
    """A warm call passes these as a plain tuple, which is quicker to make."""

    op: Op
    backend: str | None = None
    trans_a: bool = False
    trans_b: bool = False
    upper: bool = True
    precision: Precision = "full"
    extended: bool = False
    activation: str | None = None
    activation_arguments: tuple[float, ...] = ()
    conjugate_a: bool = False
    conjugate_b: bool = False
    blocks: Blocks | None = None
    out_dtype: DType | None = None

    def checked(self) -> "Options":
        check_precision(self.precision, self.blocks is not None, or_invariant=True)
        _check_backend(self.backend)
        trans_a, trans_b = staging.flag(self.trans_a, "trans_a"), staging.flag(self.trans_b, "trans_b")
        return self._replace(trans_a=trans_a, trans_b=trans_b, upper=staging.flag(self.upper, "upper"))


class Launcher:
    """Given a candidate and a device, every call runs that kernel there; otherwise the best known."""

    def __init__(self, candidate: Candidate | None = None, device: Device | None = None) -> None:
        self._candidate, self._fixed_device = candidate, device
        self._prepared: dict[Hashable, Prepared] = {}
        self._any_rows: dict[Hashable, AnyRows] = {}
        self._devices: dict[tuple[str, int], Device] = {}
        # Calls that named themselves with `note`, and went to the kernel just as they were given.
        self.noted: dict[Hashable, Prepared] = {}
        self._read_call: CallReader = _read_nothing

    def run(
        self,
        options: tuple[Any, ...],
        arrays: Mapping[str, Any],
        numbers: Bindings,
        device: Device | None = None,
        note: Hashable = None,
    ) -> Array:
        """`arrays` are by role, `out` included. Some may be None or absent. Only staging gives a `device`."""
        a, b, out = arrays["a"], arrays.get("b"), arrays["out"]
        try:
            # These three are written out, since a loop over them would take as long as a small product.
            a_part, a_at = _PROBES[type(a)](a)
            b_part, b_at = _ABSENT if b is None else _PROBES[type(b)](b)
            out_part, out_at = _ABSENT if out is None else _PROBES[type(out)](out)
            key: tuple[Any, ...] = (options, a_part, b_part, out_part)
            bindings: Bindings = {"a": a_at, "b": b_at, "out": out_at, "alpha": 1.0, "beta": 1.0}
            for role in arrays if len(arrays) > 2 + (b is not None) else ():
                if role in _OPTIONAL and (array := arrays[role]) is not None:
                    part, bindings[role] = _PROBES[type(array)](array)
                    key += (role, part)
            prepared = self._prepared.get(key) or self._with_other_rows(key)
        except (TypeError, RuntimeError):  # An option that cannot be hashed, or a tensor with no strides.
            if device is not None:
                raise
            prepared = None
        if prepared is None:
            if device is None:
                return self._stage(options, arrays, numbers)
            prepared = self._prepare(key, Options(*options), arrays, device)

        for name in numbers:
            bindings[name] = number = numbers[name]
            if type(number) is not prepared.plain_scalar or (name == "diagonal" and abs(number) > _FAR):
                bindings[name] = prepared.scalar(number, name, out_at)
                note = None
        if out is None:
            out = prepared.allocate()
            bindings["out"] = prepared.address(out)
        else:
            prepared.claim(out)
            for role, span in prepared.input_bytes:
                if -prepared.out_bytes < out_at - bindings[role] < span:
                    target = view_of(out)
                    target.library.fill(target, view_of(self.run(options, {**arrays, "out": None}, numbers)))
                    return out
        if note is not None:
            keep_newest(self.noted, note, prepared)
        prepared.kernel(bindings)
        return out

    def run_numpy(self, options: tuple[Any, ...], arrays: dict[str, Any], numbers: Bindings) -> Array:
        """`run`, with a short cut for a call that reads just as a noted one did."""
        out, b = arrays["out"], arrays.get("b")
        bindings: Bindings = {"b": 0, "alpha": 1.0, "beta": 1.0}
        if type(b) is Packed:
            layouts = self._read_call({**arrays, "b": b.contents}, numbers, out, bindings)
            note: Hashable = (options, layouts, _kind_of(b))
        else:
            note = (options, layouts := self._read_call(arrays, numbers, out, bindings))
        try:
            prepared = self.noted.get(note)
        except TypeError:  # An option that cannot be hashed.
            prepared = layouts = None
        if prepared is None:
            return self.run(options, arrays, numbers, note=None if layouts is None else note)
        if out is None:
            out = prepared.allocate()
            bindings["out"] = prepared.address(out)
        prepared.kernel(bindings)
        return out

    def pack(self, b: Array, trans_b: bool, backend: str | None) -> Packed:
        view, trans_b = view_of(staging.as_array(b, "b"), "b"), staging.flag(trans_b, "trans_b")
        if view.dtype not in (allowed := (*PRODUCT_FLOATS, *PRODUCT_INTEGERS)):
            raise InputError(f"b is {view.dtype}; pack takes {', '.join(map(str, allowed))}")
        if not view.shape:
            raise InputError("b is a scalar; pack needs at least one axis")
        device = self.device_for(backend, view.gpu)
        packer = backend_named(device.backend)
        library = torch_tensors() if packer.takes_tensors else NUMPY_ARRAYS
        b = library.adopt(view_on(view, gpu := packer.gpu(device)), gpu)
        matrices = b[:, None] if b.ndim == 1 else b.swapaxes(-1, -2) if trans_b else b
        never_read = 0 in matrices.shape[:-2] or matrices.shape[-1] == 0
        contents = np.empty(0, np.uint8) if never_read else packer.pack(matrices, device)
        shape = tuple(b.shape if b.ndim == 1 else matrices.shape)
        return Packed(device.backend, device.index, view.dtype, shape, trans_b, contents)

    def device_for(self, backend: str | None, gpu: int | None) -> Device:
        _check_backend(backend)
        return self._device(backend, gpu, None)

    def forget(self) -> None:
        with _preparing:
            for known in (self._prepared, self._any_rows, self._devices, self.noted):
                known.clear()

    def _stage(self, given: tuple[Any, ...], arrays: Mapping[str, Any], numbers: Bindings) -> Array:
        options = Options(*given).checked()
        names = _NAMES | ({"a": "x"} if options.op == "Trilu" else {})
        packed = b if isinstance(b := arrays.get("b"), Packed) else None
        if lazy := [r for r in "ab" if b is not None and is_tensor(arrays[r]) and arrays[r].is_conj()]:
            flags: dict[str, Any] = {f"conjugate_{role}": True for role in lazy}
            return self.run(
                options._replace(**flags), {**arrays, **{r: arrays[r].conj() for r in lazy}}, numbers
            )
        literals = {role: x for role, x in arrays.items() if role in _OPTIONAL and staging.is_literal(x)}
        unread = {"out", *literals, *(role for role in _OPTIONAL if arrays.get(role) is None), packed and "b"}
        views = {
            r: view_of(staging.as_array(x, names[r]), names[r]) for r, x in arrays.items() if r not in unread
        }
        target = None if arrays["out"] is None else staging.out_view(arrays["out"])
        everything = views if target is None else views | {"out": target}
        if options.backend and ("scale_b" in arrays or "b_scale" in views):  # B may have been packed for it.
            everything = {role: x for role, x in everything.items() if role not in (*B_ROLES, "scale_b")}
        held_on = staging.common_gpu({names[role]: view for role, view in everything.items()})
        device = self._device(options.backend, held_on, packed)
        gpu = backend_named(device.backend).gpu(device)

        staged: dict[str, Any] = {role: view_on(view, gpu).array for role, view in views.items()}
        types = {"a": views["a"].dtype, "out": options.out_dtype or views["a"].dtype}
        for role, literal in literals.items():
            is_scale = role in SUM_SCALES or ARGUMENTS[role].part == "scale"
            dtype = (
                FLOAT32 if is_scale else types.get(ARGUMENTS[role].follows) or (packed or views["b"]).dtype
            )
            staged[role] = staging.literal_on(staging.literal_as(literal, dtype, names[role]), gpu).array
        writable = target is not None and target.strides is not None and target.gpu == gpu
        staged |= {"out": target.array if target and writable else None} | ({"b": packed} if packed else {})
        result = self.run(options[: len(given)], {role: staged.get(role) for role in arrays}, numbers, device)

        if target is None:
            model, made = views["a"], view_of(result)
            is_alike = (made.library, made.gpu) == (model.library, model.gpu)
            return result if is_alike else model.library.adopt(made, model.gpu)
        if not writable:
            made = view_of(result)
            if (made.dtype, made.shape) != (target.dtype, target.shape):
                wanted, found = (f"{view.dtype} {list(view.shape)}" for view in (made, target))
                raise InputError(f"out is {found}, but the result is {wanted}")
            target.library.claim(target.array)
            target.library.fill(target, made)
        return arrays["out"]

    def _device(self, backend: str | None, gpu: int | None, packed: Packed | None) -> Device:
        """That of the back end that was asked for, or else where the data is."""
        if backend is None or backend == "auto":
            backend = packed.backend if packed and gpu is None else backend_for(gpu)
        is_there = gpu is not None and backend == backend_for(gpu)
        index = gpu if gpu is not None and is_there else packed.device_index if packed else 0
        device = self._fixed_device or self._devices.get((backend, index))
        if device is None:
            with _preparing:
                device = self._devices[backend, index] = find_device(backend, index)
        if packed and (packed.backend, packed.device_index) != (device.backend, device.index):
            made_for, runs_on = f"{packed.backend}:{packed.device_index}", f"{device.backend}:{device.index}"
            raise InputError(f"b was packed for {made_for}, but the call runs on {runs_on}")
        return device

    def _prepare(
        self, key: tuple[Any, ...], options: Options, arrays: Mapping[str, Any], device: Device
    ) -> Prepared:
        with _preparing:
            if (prepared := self._prepared.get(key)) is not None:
                return prepared
            kind = CallKind.of(
                {name: x for name, x in options._asdict().items() if name != "backend"}, arrays
            )
            problem, is_free = kind.lowered.problem, self._candidate is None
            if kind.lowered.as_real:
                backend_named(device.backend).require_type(kind.signature.a.dtype)
            if is_free and not problem.is_empty:
                record(kind.signature)
            kernel = load_kernel(problem, device, self._candidate)
            if kind.lowered.as_real and not problem.is_empty:
                kernel = complex_kernel(kind.lowered.as_real, kernel, device)
            prepared = kind.prepared(kernel, device)
            if kind.library is NUMPY_ARRAYS:
                self._read_call = backend_named(device.backend).call_reader() or self._read_call
            has_ranges = (
                is_free and backend_named(device.backend).takes_row_ranges and not is_recording_calls()
            )
            if has_ranges and (form := rowless(key)) and grows_by_rows(kind.signature, problem):
                if form.key not in self._any_rows:
                    keep_newest(self._any_rows, form.key, AnyRows(kind, prepared, device))
                self._any_rows[form.key].own_choices += 1
            return keep_newest(self._prepared, key, prepared)

    def _with_other_rows(self, key: tuple[Any, ...]) -> Prepared | None:
        if (form := rowless(key)) is None or (any_rows := self._any_rows.get(form.key)) is None:
            return None
        with _preparing:
            prepared = any_rows.prepared(form.axes)
            return prepared and keep_newest(self._prepared, key, prepared)


def keep_newest(known: dict[Hashable, T], key: Hashable, value: T) -> T:
    """The oldest entry makes room."""
    with _preparing:
        known[key] = value
        if len(known) > MOST_PREPARED:
            del known[next(iter(known))]
    return value


def _check_backend(backend: object) -> None:
    if backend is not None and not (isinstance(backend, str) and backend in ("auto", *BACKEND_NAMES)):
        raise InputError(f"unknown back end {backend!r}; the back ends are {', '.join(BACKEND_NAMES)}")


def _read_nothing(*call: object) -> None:
    """Until a back end offers a reader."""


def _kind_of(b: Packed) -> Hashable:
    return b.backend, b.device_index, b.dtype.name, b.shape, b.trans_b


def _probe_packed(b: Packed) -> tuple[Hashable, int]:
    return _kind_of(b), _PROBES[type(b.contents)](b.contents)[1]


class _Probes(dict[type, Callable[[Any], tuple[Hashable, int]]]):
    def __missing__(self, kind: type) -> Callable[[Any], tuple[Hashable, int]]:
        return _probe_other


def _probe_other(value: Any) -> tuple[Hashable, int]:
    if not is_tensor(value):
        return "needs staging", 0
    view_of(value)  # Refuses a subclass that has no plain memory, and so every tensor of its type.
    _PROBES[type(value)] = probe = torch_tensors().probe
    return probe(value)


_PROBES = _Probes({np.ndarray: NUMPY_ARRAYS.probe, Packed: _probe_packed})

# Threads that meet a new kind of call together compile it once. Warm calls only read, and take no lock.
_preparing = threading.RLock()


def _unlock_in_child() -> None:
    global _preparing
    _preparing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)

# Behind the public functions and the ops.
LAUNCHER = Launcher()
