"""YAML as plain values, with `${VARIABLE}` filled in and the line of every key."""

import json
import os
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import yaml
from yaml.composer import Composer
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import Resolver

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.service.spec import Place, SettingError, setting_name
from tinywatch.pipeline.watch.rules import NAMED

MAX_ADDED_VALUES = 1_000_000  # aliases and variables can make a small file a huge one
VALUE_LENGTH = 32  # so many characters count as a value
MAX_DEPTH = 20
VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{(\w+)\}|\$\{")
JSON_LITERAL = re.compile(r"(?i:true|false)|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
NULL, MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class _Composer(Composer, CParser, Resolver):
    """libyaml's parser for speed, under Python's composer, which deep nesting cannot crash."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        Resolver.__init__(self)


class Document:
    """Every scalar stays text, so a stream called `007` or `no` keeps its name.

    Only the fields of a sink's `body` have numbers and truth values, as JSON needs them.
    """

    def __init__(self, text: str, variables: Mapping[str, str] = os.environ) -> None:
        """Raises UsageError with the line, and never with its text, which may hold a password."""
        # It is pickled for the controller, which os.environ cannot be.
        self._variables = dict(variables) if variables is os.environ else variables
        self._lines: dict[Place, int] = {}
        self._values_left = len(text) + MAX_ADDED_VALUES
        try:
            self._root = _Composer(text).get_single_node()
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
            problem = re.sub(r" '[^']{2,}'$", "", str(error.problem))
            if mark and text[mark.index : mark.index + 1] == "\t":
                problem = "indent with spaces, not tabs"
            raise UsageError(f"{where}this is not YAML: {problem}") from None
        except (yaml.YAMLError, RecursionError, UnicodeError):
            raise UsageError(
                "it is not YAML: it has control characters, or nests too deep"
            ) from None

    def values(self) -> Any:
        """Raises SettingError."""
        return self._plain(self._root, ()) if self._root else None

    def line(self, place: Place) -> int | None:
        """Of the key, or else of the nearest one that leads to it."""
        known = (self._lines.get(place[:end]) for end in range(len(place), 0, -1))
        return next(filter(None, known), None)

    def _plain(self, node: yaml.Node, place: Place) -> Any:
        self._count(node.value if isinstance(node, yaml.ScalarNode) else "", place)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, number)) for number, item in enumerate(node.value)]
        text = node.value
        if (
            _is_body_field(place)
            and not getattr(node, "style", None)
            and JSON_LITERAL.fullmatch(text)
        ):
            return json.loads(text.lower())
        return None if node.tag == NULL else self._fill_in(text, place)

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if key_node.tag == MERGE:
                other = self._plain(value_node, (*place, "<<"))
                for one in other if isinstance(other, list) else [other]:
                    if not isinstance(one, dict):
                        raise SettingError("<< takes settings", place)
                    merged |= {key: value for key, value in one.items() if key not in merged}
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                hint = "; put quotes around a template" * bool(node.flow_style)
                raise SettingError(f"a key must be plain text{hint}", place)
            if node.flow_style and value_node.tag == NULL and not value_node.value:
                raise SettingError("put quotes around a value that holds a comma", place)
            self._count(key_node.value, place)
            key = _key(key_node.value, place)
            self._lines[*place, key] = key_node.start_mark.line + 1
            if key in own:
                raise SettingError("it is given twice", (*place, key))
            own[key] = self._plain(value_node, (*place, key))
        return merged | own

    def _fill_in(self, text: str, place: Place) -> str:
        if "${" not in text:
            return text
        scheme_end, login_end = text.find("://"), text.rfind("@")

        def value(match: re.Match[str]) -> str:
            escaped, name = match.groups()
            if escaped:
                return "$"
            if not name:
                raise SettingError("write a variable as ${NAME}, and $${ for a plain ${", place)
            try:
                filled = self._variables[name]
            except KeyError:
                raise SettingError(f"the environment variable {name} is not set", place) from None
            self._count(filled, place)
            in_login = 0 <= scheme_end < match.start() < login_end
            return quote(os.fsencode(filled), safe=":") if in_login else filled

        return VARIABLE.sub(value, text)

    def _count(self, text: str, place: Place) -> None:
        self._values_left -= 1 + len(text) // VALUE_LENGTH
        if self._values_left < 0 or len(place) > MAX_DEPTH:
            cause = "it nests too deep, or its aliases or variables repeat too much"
            raise SettingError(cause, place[:2])


def _is_body_field(place: Place) -> bool:
    within = _keys(place) if "body" in place else []
    return len(within) > 3 and (within[0], within[2]) == ("sinks", "body")


def _keys(place: Place) -> list[str | int]:
    """Without those of merges, and their lists' numbers."""
    pairs = pairwise(("", *place))
    return [key for up, key in pairs if key != "<<" and not (up == "<<" and isinstance(key, int))]


def _key(text: str, place: Place) -> str:
    """A setting's name is mended, and the user's own are kept. A stream may be called `zones`."""
    within, holds_names = _keys(place), False
    if within[:1] == ["sinks"]:
        name = setting_name(text)
        return text if len(within) != 2 else "url" if name == "source" else name
    for key in within:
        holds_names = not holds_names and key in ("streams", *NAMED)
    return text if holds_names else setting_name(text)
