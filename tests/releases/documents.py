"""Comparing the JSON that two versions print."""

import json
import re


def printed(repo, *arguments):
    return json.loads(repo.cli(*arguments).stdout)


def leaves(value, path=""):
    """A JSON document as {path: value}, in which a list's value is its length."""
    if isinstance(value, dict):
        found, children = {path: "an object"}, {f"{path}.{k}": v for k, v in value.items()}
    elif isinstance(value, list):
        found = {path: f"a list of {len(value)}"}
        children = {f"{path}[{index}]": each for index, each in enumerate(value)}
    else:
        return {path: value}
    for where, child in children.items():
        found |= leaves(child, where)
    return found


def lost_keys(then, now):
    """Whatever the lengths and orders of their lists."""
    old, new = ({re.sub(r"\[\d+]", "[]", path) for path in leaves(each)} for each in (then, now))
    return sorted(old - new)


def changed_values(then, now):
    """Each value that is gone or different, as {path: (then, now)}. New keys don't count."""
    present = leaves(now)
    pairs = {path: (value, present.get(path, "gone")) for path, value in leaves(then).items()}
    return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}


def fingerprints(plan):
    return {
        f"{cell['variant']}/{cell['eval']} {kind}": cell["target"][f"{kind}_fingerprint"]
        for cell in plan["cells"]
        for kind in ("attempt", "grade")
    }


def config_keys(node, schema, path):
    """Each key's path, with the types and choices that it takes, whatever `$defs` calls things."""
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        return config_keys(schema["$defs"][node["$ref"].rpartition("/")[2]], schema, path)
    takes = [node.get("type"), node.get("const"), *node.get("enum", ())]
    found = {path, *(f"{path} takes {each}" for each in takes if each not in (None, "null"))}
    children = [
        *((f"{path}.{key}", each) for key, each in node.get("properties", {}).items()),
        *((f"{path}.*", each) for each in node.get("patternProperties", {}).values()),
        (f"{path}.*", node.get("additionalProperties")),
        (f"{path}[]", node.get("items")),
        *((path, each) for kind in ("anyOf", "oneOf", "allOf") for each in node.get(kind, ())),
    ]
    return found.union(*(config_keys(child, schema, where) for where, child in children))
