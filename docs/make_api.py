"""Writes `docs/api.md` from the public names' signatures and docstrings: `make api`."""

import dataclasses
import functools
import inspect
import pathlib
import re
import textwrap

import tfp_dprl

PAGE = pathlib.Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Every public name, with its signature and docstring. Anything else may change between releases.
Classes also have the methods of their base class, ours or TFP's or TF-Agents'. A class without a
signature is made by the library, and its constructor is not public.
`make api` writes this page. Its examples assume these imports:

```python
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl.bijectors import *
from tfp_dprl.distributions import *
from tfp_dprl.mcmc import *
from tfp_dprl.smc import *
```"""


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("tfp_dprl.")


def lineage(cls):
    return [base for base in cls.__mro__ if is_ours(base)]


def parameters(thing):
    """A function's or a constructor's parameters, with those that it hands to its base class."""
    if not inspect.isclass(thing):
        found = inspect.signature(thing).parameters.values()
        return [p for p in found if p.name not in ("self", "cls")]
    if issubclass(thing, tuple):
        return parameters(thing.__new__)[1:]
    own, *bases = [c.__init__ for c in lineage(thing) if "__init__" in vars(c)] or [lambda: None]
    found = parameters(own)
    if bases and found and found[0].kind is found[0].VAR_POSITIONAL:
        added = [p for p in found if p.kind is p.KEYWORD_ONLY]
        return sorted([*parameters(bases[0]), *added], key=lambda p: p.kind)
    return found


class Text(str):
    __repr__ = str.__str__


def signature(thing, with_defaults):
    """Without annotations and addresses, which differ between versions and processes."""

    def plain(p):
        default = Text(p.default.__name__) if inspect.isfunction(p.default) else p.default
        if not with_defaults and default is not p.empty:
            default = Text("...")
        return p.replace(annotation=p.empty, default=default)

    return str(inspect.Signature([plain(p) for p in parameters(thing)]))


def members(cls):
    """A class's public methods and properties, but for those listed under a public base."""
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    found = {}
    public = vars(getattr(tfp_dprl, cls.__module__.split(".")[1])).values()
    for base in reversed(lineage(cls)):
        if base is not cls and any(base is thing for thing in public):
            continue
        for name in vars(base):
            value = getattr(cls, name, None)
            if isinstance(value, functools.cached_property):
                value = property(value.func)
            function = value.fget if isinstance(value, property) else value
            if name[0] != "_" and name not in fields and inspect.isroutine(function):
                found[name] = (value, function)
    return {name: pair for name, pair in sorted(found.items()) if is_ours(pair[1])}


def entries(module, with_defaults=True):
    """Yields the name, the signature and the docstring of each public thing in a subpackage."""
    for name in module.__all__:
        thing = getattr(module, name)
        is_made = "Made by" in thing.__doc__ and "Args:" not in thing.__doc__
        call = "" if is_made else signature(thing, with_defaults)
        yield name, call, thing.__doc__
        for member, (value, function) in members(thing).items() if inspect.isclass(thing) else ():
            call = "" if isinstance(value, property) else signature(function, with_defaults)
            yield f"{name}.{member}", call, function.__doc__


def private_bases(module):
    """Base classes that are not public, but whose docstrings explain arguments of ones that are."""
    classes = [x for x in map(vars(module).get, module.__all__) if inspect.isclass(x)]
    bases = dict.fromkeys(base for cls in classes for base in lineage(cls) if base not in classes)
    return [base for base in bases if re.search("Args:|Attributes:", base.__doc__ or "")]


def markdown(docstring):
    """Turns the Args, Attributes and Returns sections into lists and paragraphs."""
    text = inspect.cleandoc(docstring or "")
    text = re.sub(r"^(Args|Attributes|Returns|Raises):$", r"*\1*\n", text, flags=re.MULTILINE)
    return re.sub(r"^  (\**\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def page():
    parts = [INTRODUCTION, " · ".join(f"[{name}](#{name})" for name in tfp_dprl.__all__)]
    for module_name in tfp_dprl.__all__:
        module = getattr(tfp_dprl, module_name)
        parts += [f"## {module_name}", markdown(module.__doc__)]
        for name, call, docstring in entries(module):
            if "." in name:
                parts.append(f"**`{name}{call}`** {markdown(docstring)}".rstrip())
            else:
                code = textwrap.fill(name + call, 96, subsequent_indent="    ")
                parts += [f"### {name}", call and f"```text\n{code}\n```", markdown(docstring)]
        for base in private_bases(module):
            parts += [f"### Shared through {base.__name__}", markdown(base.__doc__)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
