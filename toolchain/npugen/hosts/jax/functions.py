"""The functions that `register_jax` gives, and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from npugen.hosts.columns import hosted_entries
from npugen.hosts.jax.kernel import Kernel
from npugen.runtime.folder import BuildFolder
from npugen.runtime.help import docstring, python_signature
from npugen.runtime.manifest import Json
from npugen.runtime.signature import default_of


def register(folder: BuildFolder) -> Any:
    kernels = {x["name"]: Kernel(folder, x) for x in hosted_entries(folder.manifest["operators"])}
    return SimpleNamespace(**{name: _function(kernels, each) for name, each in kernels.items()})


def _function(kernels: Mapping[str, Kernel], kernel: Kernel) -> Callable[..., Any]:
    whole = python_signature(kernel.entry)
    signature = whole.replace(parameters=[x for x in whole.parameters.values() if x.name != "out"])

    def function(*args: Any, **kwargs: Any) -> Any:
        attrs = signature.bind(*args, **kwargs).arguments
        inputs = [attrs.pop(name, None) for name in kernel.inputs]
        outputs = _Call(kernels, kernel, inputs, attrs).outputs()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    function.__name__ = function.__qualname__ = kernel.name
    function.__doc__ = docstring(kernel.entry)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


class _Call:
    """To JAX it is a function of the inputs that are being traced, by their names."""

    def __init__(
        self,
        kernels: Mapping[str, Kernel],
        kernel: Kernel,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any],
        wanted: Sequence[bool] | None = None,
    ) -> None:
        self._kernels, self._kernel, self._attrs, self._wanted = kernels, kernel, attrs, wanted
        named = dict(zip(kernel.inputs, inputs, strict=True))
        self._traced = {name: x for name, x in named.items() if isinstance(x, jax.core.Tracer)}
        self._fixed = named | dict.fromkeys(self._traced)
        link = kernel.entry.get("grad", {})
        self._link = link if link.get("op") in kernels else None

    def outputs(self) -> list[Any]:
        traced, self._traced = self._traced, {}
        if not traced:
            return self._run(traced)
        function = jax.custom_vjp(self._run)
        function.defvjp(self._forward, self._backward, symbolic_zeros=True)
        return list(function(traced))

    def _run(self, traced: Mapping[str, Any]) -> list[Any]:
        inputs = list((self._fixed | dict(traced)).values())
        return self._kernel.call(inputs, self._attrs, self._wanted)

    def _forward(self, primals: Mapping[str, Any]) -> tuple[list[Any], Any]:
        traced = {name: primal.value for name, primal in primals.items()}
        # The call is made anew, so that the gradient can be differentiated in its turn.
        inputs = list((self._fixed | traced).values())
        outputs = _Call(self._kernels, self._kernel, inputs, self._attrs).outputs()
        saved = [
            outputs[self._kernel.outputs.index(x)] for x in (self._link or {}).get("saved", ())
        ]
        # As keys, the names reach the backward pass as they are.
        perturbed = {name: None for name, primal in primals.items() if primal.perturbed}
        flags = zip(outputs, self._wanted or outputs, self._kernel.entry["outputs"], strict=True)
        kept = [None if flag is False and "optional" in spec else x for x, flag, spec in flags]
        return kept, (traced, saved, perturbed)

    def _backward(self, residuals: Any, cotangents: Sequence[Any]) -> tuple[dict[str, Any]]:
        (traced, saved, perturbed), kernel, link = residuals, self._kernel, self._link
        floats = [name for name in perturbed if jnp.issubdtype(traced[name].dtype, jnp.floating)]
        if not floats or all(x is None or isinstance(x, SymbolicZero) for x in cotangents):
            return (dict.fromkeys(traced),)
        if link is None:
            raise TypeError(
                f"{kernel.name} has no gradient. Add `grad: true` to its spec and build again"
            )
        for name in (name for name in floats if name not in link["inputs"]):
            raise TypeError(
                f"{kernel.name} has no gradient for '{name}'. Use jax.lax.stop_gradient on that"
                " input, or list it under `grad` in the spec"
            )
        backward = self._kernels[link["op"]]
        specs = backward.entry["inputs"][len(kernel.inputs) :]
        given = map(_dense, (cotangents[kernel.outputs.index(x)] for x in link["outputs"]), specs)
        inputs = [*(self._fixed | traced).values(), *given, *saved]
        taken = {attr["name"] for attr in backward.entry["attrs"]}
        defaults = {attr["name"]: default_of(attr) for attr in kernel.entry["attrs"]}
        attrs = {name: x for name, x in (defaults | dict(self._attrs)).items() if name in taken}
        wanted = [name in floats for name in link["inputs"]]
        results = _Call(self._kernels, backward, inputs, attrs, wanted).outputs()
        found = dict(zip(link["inputs"], results, strict=True))
        return ({x: _summed_to(found[x], traced[x]) if x in floats else None for x in traced},)


def _dense(cotangent: Any, spec: Json) -> Any:
    if isinstance(cotangent, SymbolicZero):
        return None if spec.get("default") == 0 else jnp.zeros(cotangent.shape, cotangent.dtype)
    return cotangent


def _summed_to(gradient: Any, like: Any) -> Any:
    """Over the axes along which the call stretched `like`."""
    padded = (1,) * (gradient.ndim - like.ndim) + like.shape
    axes = [k for k, size in enumerate(padded) if size != gradient.shape[k]]
    return (gradient.sum(axes) if axes else gradient).reshape(like.shape).astype(like.dtype)
