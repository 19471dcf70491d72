"""Writes the Python and C++ functions and modules from the schemas in ops/.

An operator's schema gives the signatures, and the `///` comment above it gives the documentation:
a summary, the formula, and the sections `Args:`, `Returns:` and `Example:`, as in a docstring.
`Args:` may leave out those in SHARED_ARGUMENTS, and `Returns:` is USUAL_RETURNS if it is left out.
The example is a doctest that calls the function on one line, with the options by keyword.

A module holds the options, and its `forward` takes the tensors. These lines may end the comment:

    Module: PolyLoss                The module's name. Without it there is only a function.
    Named tuple: LogProbs           The Python type of several results, if not a plain tuple.
    Buffers: weight, pos_weight     Tensors that the module holds.
    Summed by the module: dice, ce  Results that the module adds up, each times a `<name>_weight`.
                                    The example's last line then calls `backward` on their sum.
    Passed to forward: ref_offset   Options that the module does not hold.
    Added later: stride             Options that the pickles of an earlier release lack.
    Checked in Python: epsilon      Arguments that have a `check_<name>` in _arguments.py.
"""

import argparse
import ast
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICE = (
    "Written by scripts/generate_wrappers.py from the schemas in ops/. Edit those, not this file."
)

USUAL_RETURNS = 'A scalar, or with reduction "none" a tensor of the input\'s shape.'
SHARED_ARGUMENTS = {
    "reduction": '"mean", "sum" or "none".',
    "expected_grad": "The gradient that will reach the loss: 1.0 before `loss.backward()`, or "
    "`1/k` when accumulating over `k` batches. Forward then writes the gradients too, and the "
    "inputs are read once. A wrong value only costs time.",
    "normalizer": "Replaces the divisor of the mean, such as by a count over several batches or "
    "ranks. It has one element, gets no gradient, and counts as 1 if it is 0.",
    "ignore_index": "A label that does not count. It must be negative with probabilities.",
    "label_smoothing": "The share of the target that is spread evenly over the classes, in [0, 1].",
    "boxes": "`[B, K, 4]`: `x1, y1, x2, y2` in pixels. A box that has no area, is inverted, is not "
    "finite or has its centre off the map is an empty slot.",
    "min_overlap": "The overlap with the true box that sets a Gaussian's radius, in (0, 1].",
    "min_radius": "The smallest radius of a Gaussian, in cells.",
    "radius_rule": '"original" for the radius of CenterNet\'s own code, or "exact" for the smaller '
    "one that keeps `min_overlap`.",
    "linear_weight": "The head's weight, `[V, H]`, of the input's type. Beside a half input it may "
    "be float32, as under autocast, and then its gradient is never rounded to half.",
    "linear_bias": "The head's bias, `[V]`. A class whose bias is -inf is masked.",
    "logit_scale": "The factor of the logits, before any soft cap. It is above 0.",
    "softcap": "The bound of the logits' magnitude, above 0.",
    "chunk_size": "The most rows whose logits exist at a time. By default memory is bounded.",
    "stride": "The pixels to a cell of the heatmap. Sizes and offsets stay in cells.",
}

#: From Python, a plain number may stand for an optional tensor that has one of these names.
TENSORS_OR_NUMBERS = {"normalizer", "margin"}

#: For each type of a schema: the Python type, the C++ parameter, and the C++ module option.
TYPES = {
    "Tensor": ("Tensor", "const at::Tensor&", "at::Tensor"),
    "Tensor?": ("Tensor | None", "const std::optional<at::Tensor>&", "at::Tensor"),
    "float": ("float", "double", "double"),
    "float?": ("float | None", "std::optional<double>", "std::optional<double>"),
    "int": ("int", "int64_t", "int64_t"),
    "int?": ("int | None", "std::optional<int64_t>", "std::optional<int64_t>"),
    "SymInt": ("int", "c10::SymInt", "c10::SymInt"),
    "bool": ("bool", "bool", "bool"),
    "str": ("str", "std::string_view", "std::string"),
}
CPP_LITERALS = {"None": "std::nullopt", "True": "true", "False": "false"}


@dataclass
class Argument:
    type: str
    name: str
    default: str  # As in Python, and empty if the argument is required.
    description: str

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("Tensor")

    @property
    def takes_number(self) -> bool:
        return self.type == "Tensor?" and self.name in TENSORS_OR_NUMBERS

    @property
    def cpp_default(self) -> str:
        return CPP_LITERALS.get(self.default, self.default)


@dataclass
class Operator:
    name: str
    arguments: list[Argument]
    predictions: list[str]
    outputs: list[str]
    named_tuple: str
    overview: str
    returns: str
    example: str
    module: str
    held: list[Argument]
    added_later: list[Argument]
    checked: list[Argument]
    summed: list[str]

    @property
    def weights(self) -> list[Argument]:
        """The options that the module has and the function lacks."""
        return [
            Argument("float", f"{x}_weight", "1.0", f"The factor of `{x}`.") for x in self.summed
        ]

    @property
    def module_options(self) -> list[Argument]:
        return self.held + self.weights

    @property
    def passed(self) -> list[Argument]:
        """The arguments of the module's `forward`."""
        return [x for x in self.arguments if x not in self.held]

    @property
    def buffers(self) -> list[Argument]:
        return [x for x in self.held if x.is_tensor]


# Reading the operators


def read_operators(folder: Path) -> Iterator[Operator]:
    """Finds each Schema in a folder. Only this function knows the C++ syntax."""
    source = "".join(path.read_text() for path in sorted(folder.glob("*.[ch]*")))
    tensors = dict(re.findall(r'(\w+) = \w+\.tensor\("(\w+)"\)', source))
    handles = "".join(re.findall(r"\.predictions = set_of\((.*?)\)", source, re.DOTALL))
    predictions = [tensors[handle] for handle in re.findall(r"\w+", handles)]
    definition = r"((?:^///.*\n)*)^(?:inline )?constexpr Schema \w+\{\n((?:.*\n)*?)\};"
    for comment, body in re.findall(definition, source, re.MULTILINE):
        strings = {
            field: "".join(re.findall(r'"(.*?)"', literals))
            for field, literals in re.findall(r'\.(\w+) =((?:\s+".*")+),', body)
        }
        yield parse_operator(
            strings["name"],
            strings["arguments"],
            strings.get("returns", "Tensor"),
            predictions,
            re.sub(r"(?m)^/// ?", "", comment),
        )


def parse_operator(
    name: str, schema: str, returns: str, predictions: list[str], description: str
) -> Operator:
    headings = (
        "Args|Returns|Example|Module|Named tuple|Buffers|Passed to forward|Added later|"
        "Checked in Python|Summed by the module"
    )
    overview, *rest = re.split(rf"(?m)^({headings}):", description)
    sections = {
        heading: textwrap.dedent(text).strip()
        for heading, text in zip(rest[::2], rest[1::2], strict=True)
    }
    if missing := {"Args", "Example"} - sections.keys():
        raise ValueError(f"{name}: the description lacks {sorted(missing)}")

    own = dict(re.findall(r"(?m)^(\w+): (.*(?:\n .*)*)", sections["Args"]))
    described = SHARED_ARGUMENTS | own
    arguments = {}
    for declaration in schema.replace("'", '"').split(", "):
        kind, _, named = declaration.partition(" ")
        key, _, default = named.partition("=")
        if key not in described:
            raise ValueError(f"{name}: the description lacks the argument {key}")
        arguments[key] = Argument(kind, key, default, " ".join(described[key].split()))

    def look_up(keys: Iterable[str]) -> list[Argument]:
        if unknown := set(keys) - arguments.keys():
            raise ValueError(f"{name}: the schema has no argument {sorted(unknown)}")
        return [arguments[key] for key in keys]

    def listed(heading: str) -> list[Argument]:
        return look_up(sections.get(heading, "").replace(",", " ").split())

    look_up([*own, *predictions])
    buffers, passed = listed("Buffers"), listed("Passed to forward")
    return Operator(
        name=name,
        arguments=list(arguments.values()),
        predictions=predictions,
        outputs=re.findall(r"Tensor ?(\w*)", returns),
        named_tuple=sections.get("Named tuple", ""),
        overview=overview.strip(),
        returns=sections.get("Returns", USUAL_RETURNS),
        example=sections["Example"],
        module=sections.get("Module", ""),
        held=[x for x in arguments.values() if x in buffers or not (x.is_tensor or x in passed)],
        added_later=listed("Added later"),
        checked=listed("Checked in Python"),
        summed=re.findall(r"\w+", sections.get("Summed by the module", "")),
    )


# Documentation


def lines(texts: Iterable[str], indent: int = 0) -> str:
    return textwrap.indent("\n".join(texts), " " * indent)


def section(heading: str, text: str) -> str:
    return f"{heading}:\n{lines([text], 4)}"


def argument_section(heading: str, arguments: list[Argument], python: bool = True) -> str:
    entries = []
    for x in arguments:
        number = " It may be a plain number." if python and x.takes_number else ""
        entry = f"{x.name}: {x.description}{number}"
        entries.append(textwrap.fill(entry, 92, subsequent_indent="    ", break_on_hyphens=False))
    return section(heading, lines(entries))


def function_documentation(op: Operator, example: str, python: bool = True) -> str:
    arguments = argument_section("Args", op.arguments, python)
    parts = [op.overview, arguments, section("Returns", op.returns), section("Example", example)]
    return "\n\n".join(parts)


def module_documentation(op: Operator, example: str, python: bool = True) -> str:
    total = " + ".join(f"{x}_weight * {x}" for x in op.summed)
    parts = [
        op.overview,
        f"This is `{op.name}` as a module.",
        argument_section("Args" if python else "Options", op.module_options, python),
        argument_section("Args of forward", op.passed, python),
        section("Returns", f"The scalar `{total}`." if total else op.returns),
        section("Example", example),
    ]
    return "\n\n".join(parts)


def module_example(op: Operator) -> str:
    """The function's example, with the options moved to a module's constructor."""
    found = re.search(rf"(?m)^>>> (.*)(lossops\.{op.name}\(.*\))$", op.example)
    if not found:
        raise ValueError(f"{op.name}: no line of the example ends in a call of the function")
    call = ast.parse(found[2], mode="eval").body
    assert isinstance(call, ast.Call)
    held = {x.name for x in op.held}
    options = [x for x in call.keywords if x.arg in held]
    inputs = [*call.args, *(x for x in call.keywords if x not in options)]
    construct = f">>> criterion = lossops.{op.module}({', '.join(map(ast.unparse, options))})"
    forward = f"criterion({', '.join(map(ast.unparse, inputs))})"
    before, _, after = op.example.partition(found[0])
    rest = f"{forward}.backward()" if op.summed else f"{found[1]}{forward}{after}"
    return before + f"{construct}\n>>> {rest}".replace("'", '"')


# Python


def python_parameters(arguments: list[Argument]) -> str:
    return ", ".join(
        f"{x.name}: {'TensorOrNumber' if x.takes_number else TYPES[x.type][0]}"
        + (f" = {x.default}" if x.default else "")
        for x in arguments
    )


def python_result(op: Operator) -> str:
    plain = f"tuple[{', '.join('Tensor' for _ in op.outputs)}]"
    return "Tensor" if len(op.outputs) == 1 else op.named_tuple or plain


def python_named_tuples(operators: list[Operator]) -> dict[str, str]:
    return {
        op.named_tuple: f"class {op.named_tuple}(NamedTuple):\n"
        + lines(
            ['"""An operator\'s results, by name."""', *(f"{x}: Tensor" for x in op.outputs)], 4
        )
        for op in operators
        if op.named_tuple
    }


def python_function(op: Operator) -> str:
    def value(x: Argument) -> str:
        if x.takes_number:
            return f"as_tensor({x.name}, [{', '.join(op.predictions)}])"
        if x.name == "expected_grad":
            # Dynamo ignores the hint, but in torch 2.11 guards on any float that a call passes on.
            return "None if is_dynamo_compiling() else hint(expected_grad)"
        return x.name

    call = f"_{op.name}({', '.join(map(value, op.arguments))})"
    # TorchScript cannot unpack a tuple into a constructor.
    fields = ", ".join(op.outputs)
    named = f"{fields} = {call}\nreturn {op.named_tuple}({fields})"
    body = [
        f'"""{function_documentation(op, op.example)}\n"""',
        *(f'check_{x.name}("lossops::{op.name}", {x.name})' for x in op.checked),
        "if not torch.jit.is_scripting():",
        f"    if has_dtensor({', '.join(x.name for x in op.arguments if x.is_tensor)}):",
        f"        return on_dtensors({op.name}, {', '.join(x.name for x in op.arguments)})",
        named if op.named_tuple else f"return {call}",
    ]
    signature = f"def {op.name}({python_parameters(op.arguments)}) -> {python_result(op)}:"
    return f"{signature}\n{lines(body, 4)}"


def python_module(op: Operator) -> str:
    def store(x: Argument) -> str:
        if x.is_tensor:
            return f'self.register_buffer("{x.name}", {x.name})'
        if x.type == "float?":
            return f"self.{x.name} = None if {x.name} is None else float({x.name})"
        return f"self.{x.name} = " + (
            f"{x.type}({x.name})" if x.type in ("float", "bool") else x.name
        )

    options = [x for x in op.module_options if x.name != "expected_grad"]
    hinted = options != op.module_options
    body = [
        f'"""{module_documentation(op, module_example(op))}\n"""',
        *(f"{x.name}: Tensor | None" for x in op.buffers),
        f"def __init__(self, {python_parameters(op.module_options)}) -> None:",
        f"    super().__init__({'expected_grad' if hinted else ''})",
        *(f'    check_{x.name}("lossops.{op.module}", {x.name})' for x in op.checked),
        *(f"    {store(x)}" for x in options),
    ]
    if op.added_later:
        added = (f'"{x.name}": state.get("{x.name}", {x.default})' for x in op.added_later)
        body += [
            "def __setstate__(self, state: dict[str, Any]) -> None:",
            "    # A module pickled by an earlier version has no such option.",
            f"    super().__setstate__(state | {{{', '.join(added)}}})",
        ]
    values = (f"self.{x.name}" if x in op.held else x.name for x in op.arguments)
    call, result = f"functional.{op.name}({', '.join(values)})", python_result(op)
    forward = [f"return {call}"]
    if op.summed:
        total = " + ".join(f"self.{x}_weight * terms.{x}" for x in op.summed)
        forward, result = [f"terms = {call}", f"return {total}"], "Tensor"
    body += [f"def forward(self, {python_parameters(op.passed)}) -> {result}:", lines(forward, 4)]
    return f"class {op.module}({'_HintedLoss' if hinted else '_Loss'}):\n{lines(body, 4)}"


def python_checks(operators: list[Operator]) -> str:
    return ", ".join(sorted({f"check_{x.name}" for op in operators for x in op.checked}))


def functional_py(operators: list[Operator]) -> str:
    return f'''# {NOTICE}
"""The operators as typed, scriptable functions. docs/operators.md has the rules that they share."""

# TorchScript skips a branch only if `is_scripting` is its whole condition.
# ruff: noqa: SIM102

from typing import NamedTuple

import torch.fx
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from lossops._arguments import (
    TensorOrNumber, as_tensor, has_dtensor, hint, on_dtensors, {python_checks(operators)}
)
from lossops._library import ops

# torch.fx cannot tell whether a proxy stands for a number, so it records the conversion whole.
torch.fx.wrap("as_tensor")

# The operators are looked up once, to keep a call cheap. TorchScript cannot call their `.default`.
{lines(f"_{op.name} = ops.{op.name}" for op in operators)}
{lines(python_named_tuples(operators).values())}
{lines(map(python_function, operators))}
'''


def modules_py(operators: list[Operator]) -> str:
    return f'''# {NOTICE}
"""The losses as scriptable modules, which hold the options of the functions.

A tensor that a module holds is a buffer, so it moves with the module and is in its state dict.
"""

from typing import Any

from torch import Tensor, nn

from lossops import functional
from lossops._arguments import TensorOrNumber, {python_checks(operators)}

class _Loss(nn.Module):
    def extra_repr(self) -> str:
        names = [name for name in vars(self) if not name.startswith("_") and name != "training"]
        names.sort(key=lambda name: name == "expected_grad")  # Last, as in the signature.
        return ", ".join(f"{{name}}={{getattr(self, name)!r}}" for name in names)

class _HintedLoss(_Loss):
    def __init__(self, expected_grad: float | None) -> None:
        super().__init__()
        # TorchScript does not turn an int attribute into a float argument.
        self.expected_grad = None if expected_grad is None else float(expected_grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A module pickled by an earlier version has no such option.
        super().__setstate__({{"expected_grad": None}} | state)

{lines(python_module(op) for op in operators if op.module)}
'''


def init_py(operators: list[Operator]) -> str:
    library = ["build_info", "cmake_prefix_path", "library_path"]
    functions = [*(op.name for op in operators), *python_named_tuples(operators)]
    modules = [op.module for op in operators if op.module]
    return f'''# {NOTICE}
"""Fused training losses for PyTorch.

Importing the package loads ``liblossops.so``, which registers ``torch.ops.lossops``.
"""

from lossops._library import {", ".join(library)}
from lossops.functional import {", ".join(functions)}
from lossops.modules import {", ".join(modules)}

__version__ = build_info.version

__all__ = {sorted(library + functions + modules)}
'''


# C++


def cpp_comment(text: str) -> str:
    return lines(f"/// {line}".rstrip() for line in text.splitlines())


def cpp_signature(op: Operator, name: str, arguments: list[Argument], defaults: bool = True) -> str:
    tensors = ", ".join(["at::Tensor"] * len(op.outputs))
    parameters = ", ".join(
        f"{TYPES[x.type][1]} {x.name}" + (f" = {x.cpp_default}" if defaults and x.default else "")
        for x in arguments
    )
    return f"{tensors if len(op.outputs) == 1 else f'std::tuple<{tensors}>'} {name}({parameters})"


def cpp_example(op: Operator, callee: str) -> str:
    required = ", ".join(x.name for x in op.arguments if not x.default)
    statement = f"auto {'result' if len(op.outputs) == 1 else 'results'} = {callee}({required});"
    return textwrap.fill(statement, 92, subsequent_indent="    ")


def cpp_declaration(op: Operator) -> str:
    text = function_documentation(op, cpp_example(op, f"lossops::{op.name}"), python=False)
    return f"{cpp_comment(text)}\nLOSSOPS_API {cpp_signature(op, op.name, op.arguments)};\n"


def cpp_definition(op: Operator) -> str:
    values = (f"std::move({x.name})" if x.type == "SymInt" else x.name for x in op.arguments)
    return f"""{cpp_signature(op, op.name, op.arguments, defaults=False)} {{
  return dispatch<{op.name}>("lossops::{op.name}", {", ".join(values)});
}}
"""


def cpp_module(op: Operator) -> str:
    def option(x: Argument) -> str:
        default = "" if x.default == "None" else f" = {x.cpp_default}"
        return f"TORCH_ARG({TYPES[x.type][2]}, {x.name}){default};"

    def value(x: Argument) -> str:
        if x in op.buffers:
            return f"detail::if_defined({x.name})"
        return f"options.{x.name}()" if x in op.held else x.name

    def any_default(x: Argument) -> str:
        if x.is_tensor:
            return "detail::no_tensor()"
        return f"torch::nn::AnyValue({TYPES[x.type][1]}{{{x.cpp_default}}})"

    def register(x: Argument) -> str:
        return f'{x.name} = register_buffer("{x.name}", detail::copy_of(options.{x.name}()));'

    impl, options = f"{op.module}Impl", f"{op.module}Options"
    members = ["using LossModule::LossModule;"]
    if op.buffers:
        members = [
            f"explicit {impl}({options} initial_options = {{}})"
            f" : LossModule(std::move(initial_options)) {{ {impl}::reset(); }}",
            f"void reset() override {{ {lines(map(register, op.buffers))} }}",
        ]
    call = f"lossops::{op.name}({', '.join(map(value, op.arguments))})"
    forward, as_called = f"return {call};", op
    if op.summed:
        total = " + ".join(f"options.{x}_weight() * {x}" for x in op.summed)
        forward = f"const auto [{', '.join(op.outputs)}] = {call}; return {total};"
        as_called = replace(op, outputs=[""])
    members.append(f"{cpp_signature(as_called, 'forward', op.passed)} {{ {forward} }}")
    note = "/// This buffer moves with the module. It is undefined if the option is."
    members += [f"{note}\nat::Tensor {x.name};" for x in op.buffers]
    if defaults := [f"{{{i}, {any_default(x)}}}" for i, x in enumerate(op.passed) if x.default]:
        members.append(f"protected:\nFORWARD_HAS_DEFAULT_ARGS({', '.join(defaults)})")
    body = "\n\n".join(members)
    example = f"lossops::{op.module} criterion;\n{cpp_example(as_called, 'criterion')}"
    return f"""struct {options} {{
{lines(map(option, op.module_options))}
}};

{cpp_comment(module_documentation(op, example, python=False))}
struct {impl} : detail::LossModule<{impl}, {options}> {{
{body}
}};
TORCH_MODULE({op.module});
"""


def functional_h(operators: list[Operator]) -> str:
    return f"""// {NOTICE}
//
// The operators as functions. Each takes the arguments of the operator of the same name, and goes
// through the dispatcher, so autograd, autocast and tracing apply. See docs/operators.md.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#define LOSSOPS_API __attribute__((visibility("default")))

namespace lossops {{

{lines(map(cpp_declaration, operators))}
}}  // namespace lossops
"""


def functional_cpp(operators: list[Operator]) -> str:
    return f"""// {NOTICE}
#include "lossops/functional.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace lossops {{
namespace {{

// Calls the operator `name`, whose C++ signature is that of `Function`.
template <auto& Function, class... Args>
auto dispatch(const char* name, Args&&... args) {{
  static const auto handle = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow(name, "")
                                 .typed<std::remove_reference_t<decltype(Function)>>();
  return handle.call(std::forward<Args>(args)...);
}}

}}  // namespace

{lines(map(cpp_definition, operators))}
}}  // namespace lossops
"""


def modules_h(operators: list[Operator]) -> str:
    return f"""// {NOTICE}
//
// The losses as torch::nn modules, which hold the options of the functions in functional.h:
//
//   lossops::PolyLoss criterion(lossops::PolyLossOptions().epsilon(2.0).reduction("sum"));
//   criterion(logits, labels).backward();
//
// FORWARD_HAS_DEFAULT_ARGS lets torch::nn::AnyModule leave out the optional arguments too.
#pragma once

#include <torch/arg.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "lossops/functional.h"

namespace lossops {{
namespace detail {{

template <class Derived, class Options>
class LossModule : public torch::nn::Cloneable<Derived> {{
 public:
  explicit LossModule(Options initial_options = {{}}) : options(std::move(initial_options)) {{}}

  void reset() override {{}}

  Options options;
}};

// A buffer is a copy of its option, because clone() and to() rewrite a buffer in place.
inline at::Tensor copy_of(const at::Tensor& option) {{
  return option.defined() ? option.detach().clone() : at::Tensor();
}}

inline std::optional<at::Tensor> if_defined(const at::Tensor& buffer) {{
  return buffer.defined() ? std::optional(buffer) : std::nullopt;
}}

inline torch::nn::AnyValue no_tensor() {{
  return torch::nn::AnyValue(std::optional<at::Tensor>());
}}

}}  // namespace detail

{lines(cpp_module(op) for op in operators if op.module)}
}}  // namespace lossops
"""


# Writing the files

OUTPUTS = {
    "python_shim/lossops/__init__.py": init_py,
    "python_shim/lossops/functional.py": functional_py,
    "python_shim/lossops/modules.py": modules_py,
    "cpp_api/include/lossops/functional.h": functional_h,
    "cpp_api/include/lossops/modules.h": modules_h,
    "cpp_api/src/functional.cpp": functional_cpp,
}


def formatted(path: str, text: str) -> str:
    commands = [["clang-format", f"--assume-filename={path}"]]
    if path.endswith(".py"):
        ruff, name = [sys.executable, "-m", "ruff"], f"--stdin-filename={path}"
        sort_imports = [*ruff, "check", "--quiet", "--fix-only", "--select=I", name]
        commands = [sort_imports, [*ruff, "format", name]]
    for command in commands:
        text = subprocess.check_output(command, input=text, encoding="utf-8", cwd=ROOT)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    check = parser.parse_args().check

    operators = [op for path in ROOT.glob("ops/**/op.cpp") for op in read_operators(path.parent)]
    operators.sort(key=lambda op: op.name)
    texts = {path: formatted(path, write(operators)) for path, write in OUTPUTS.items()}
    stale = [path for path, text in texts.items() if (ROOT / path).read_text() != text]
    if check and stale:
        sys.exit(f"Stale: {', '.join(stale)}\nRun `make wrappers` to rewrite them.")
    for path in stale:
        (ROOT / path).write_text(texts[path])


if __name__ == "__main__":
    main()
