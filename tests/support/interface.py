"""Prints the interface of whichever ci-evals it imports, as facts that two versions can share.

It is run as a script, with the `module:name` of each Python name to describe. What a release
`offers` must still be offered, and nothing that it had may come to `demand` more.
"""

import dataclasses
import inspect
import json
import pkgutil
import sys

import click

from ci_evals.cli.main import commands

offers, demands = set(), {}


def describe_command(name, command):
    offers.add(name)
    demands[name] = []
    context = click.Context(command, **command.context_settings)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.get_params(context):
        if each in arguments:
            spellings = [f"argument {arguments.index(each) + 1}"]
        else:
            spellings = [*each.opts, *each.secondary_opts]
        for spelling in spellings:
            label = f"{name} {spelling}"
            offers.add(f"{label} takes {'no' if getattr(each, 'is_flag', False) else 'a'} value")
            offers.update(f"{label} takes {choice}" for choice in getattr(each.type, "choices", ()))
            if each.multiple or each.nargs == -1:
                offers.add(f"{label} can be repeated")
        if each.required:
            demands[name].append(spellings[0])
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            describe_command(f"{name} {child}", command.get_command(context, child))


def describe_call(name, function):
    demands[f"{name}()"] = []
    for place, each in enumerate(inspect.signature(function).parameters.values(), 1):
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            offers.add(f"{name}() takes {each.name} by name")
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.POSITIONAL_ONLY):
            offers.add(f"{name}() takes {each.name} in place {place}")
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            demands[f"{name}()"].append(each.name)


def describe_class(name, kind):
    annotated = {key for each in kind.__mro__ for key in inspect.get_annotations(each)}
    members = sorted(key for key in {*dir(kind), *annotated} if not key.startswith("_"))
    for member in members:
        describe(f"{name}.{member}", getattr(kind, member, None))
    if getattr(kind, "_is_protocol", False):
        # A plug-in that implements it would lack any new member.
        demands[name] = members
    elif dataclasses.is_dataclass(kind) or inspect.isfunction(kind.__init__):
        describe_call(name, kind)
    if issubclass(kind, Exception):
        offers.update(f"{name} is caught as {each.__name__}" for each in kind.__mro__)


def describe(name, value):
    offers.add(name)
    if inspect.isclass(value) and value.__module__.startswith("ci_evals"):
        describe_class(name, value)
    elif inspect.isfunction(value):
        describe_call(name, value)
    elif "exit_" in name.lower():
        offers.add(f"{name} is {value}")


def find(name):
    """Does what `from module import name` does, which may find a module."""
    try:
        return pkgutil.resolve_name(name)
    except AttributeError:
        return pkgutil.resolve_name(name.replace(":", "."))


if __name__ == "__main__":
    describe_command("ci-evals", commands)
    for wanted in sys.argv[1:]:
        try:
            describe(wanted, find(wanted))
        except (ImportError, AttributeError) as error:
            print(f"{wanted}: {error}", file=sys.stderr)
    print(json.dumps({"offers": sorted(offers), "demands": demands}))
