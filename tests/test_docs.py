"""What the manual names is real, and what is real is in its reference."""

import ast
import inspect
import json
import logging
import re
import shlex
import shutil
from functools import cache

import pytest
from typer.main import get_command

from tests.api import api_alone
from tests.manual import BLOCKS, PAGES, PATHS, ROOT, blocks, first_column, prose, sections, spans
from tinywatch.app.cli import app
from tinywatch.app.output import JsonLines
from tinywatch.model.errors import UsageError
from tinywatch.pipeline import Client, events
from tinywatch.pipeline.service import sheet
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.config import Config, Service
from tinywatch.pipeline.service.merge import apply
from tinywatch.pipeline.service.spec import Spec
from tinywatch.pipeline.sinks.spec import SinkSpec
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.watch.rulebook import Rulebook
from tinywatch.pipeline.watch.rules import Line, Zone

LAYERS = "app", "workers", "pipeline", "model"
SOURCE = {path: path.read_text() for one in LAYERS for path in (ROOT / one).rglob("*.py")}
SPANS = {one for text in PAGES.values() for one in spans(text)}
TREE = get_command(app)
OPTION = r"(?<![\w-])--[a-z][a-z-]*"


def find(words):
    """The command that the words begin with, and the rest of them."""
    command = TREE
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def leaves(command, name=""):
    if not hasattr(command, "commands"):
        return {name.strip(): command}
    found = (leaves(one, f"{name} {word}") for word, one in command.commands.items())
    return {name: leaf for some in found for name, leaf in some.items()}


def spellings(command):
    """Each option's."""
    parts = command.params
    return [{*one.opts, *one.secondary_opts} for one in parts if one.opts[0].startswith("--")]


def options(*commands):
    return {name for one in commands for names in spellings(one) for name in names} | {"--help"}


def test_links_lead_somewhere_and_to_every_page():
    broken, from_the_readme = [], set()
    for page in PATHS:
        for link in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page.read_text())):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and anchor not in sections(target.stem)):
                broken.append((page.name, link))
            from_the_readme |= {target.stem} if page.stem == "README" else set()
    assert not broken
    assert from_the_readme >= PAGES.keys() - {"README"}


def test_the_pages_that_the_source_names_exist():
    named = re.findall(r"docs/([\w-]+)\.md", "".join(SOURCE.values()))
    assert named and set(named) <= PAGES.keys()


def test_the_make_targets_exist():
    code = "\n".join([*SPANS, *blocks("sh").values()])
    real = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {"demo"} < set(re.findall(r"^make ([\w-]+)", code, re.MULTILINE)) <= set(real)


def test_every_command_line_parses():
    script = "".join(blocks("sh").values()).replace("\\\n", "")
    starts = r"(?:^(?:\w+=\S+ )?|\$\(|exec tinywatch )"
    lines = re.findall(rf"{starts}tinywatch ([^|)\n]*)", script, re.MULTILINE)
    assert len(lines) == len(re.findall(rf"tinywatch (?:{'|'.join(TREE.commands)})\b", script))
    for line in lines:
        command, rest = find(shlex.split(line, comments=True))
        assert not hasattr(command, "commands"), line
        command.make_context(line, rest)


def test_the_commands_and_options_in_the_text_exist():
    others = "docker", "make", "pip", "redis-check-aof", "tensorboard"
    wrong = []
    for span in SPANS:
        if (words := span.rpartition("/bin/")[2].split())[0] in others:
            continue
        named = words[0] == "tinywatch" and len(words) > 1
        command, rest = find(words[named:])
        takes = options(*leaves(command).values())
        unknown = named and rest and hasattr(command, "commands")
        wrong += [span] if unknown or set(re.findall(OPTION, span)) - takes else []
    assert not wrong


@pytest.mark.parametrize("name", leaves(TREE))
def test_the_reference_has_a_commands_options_and_no_others(name):
    parts, command = sections("commands"), leaves(TREE)[name]
    top = name.split()[0]
    rows = (row for row in parts["the-others"].splitlines() if re.search(f"`{name}[ `]", row))
    text = parts.get(top) or next(rows)
    assert re.search(rf"`(tinywatch )?{name}[ `]", text)
    text += parts["labelled-data"] * (name in ("train", "eval", "anchors"))
    own = set(re.findall(OPTION, text))
    assert own <= options(*leaves(TREE.commands[top]).values())
    named = own | set(re.findall(OPTION, parts["shared-options"]))
    assert not [names for names in spellings(command) if not names & named]


def test_the_reference_has_the_settings():
    parts, settings = sections("configuration"), set(Spec.model_fields)
    top = {*Service.model_fields, "defaults", "streams", "sinks"}
    assert set(first_column(parts["keys"])) == top
    listed = {one.partition(":")[0] for one in first_column(parts["settings"] + parts["rules"])}
    assert listed == settings
    assert {*Zone.model_fields, *Line.model_fields} <= listed | set(spans(parts["rules"]))
    columns = set(spans(parts["a-spreadsheet-of-cameras"]))
    assert columns >= set(sheet.COLUMNS) >= columns & settings
    assert set(first_column(sections("sinks")["settings"])) == set(SinkSpec.model_fields)


def test_the_reference_has_the_variables():
    real = set(re.findall(r"TINYWATCH_[A-Z_]+", "".join(SOURCE.values())))
    real -= {"TINYWATCH_RAY_RUN"}  # marks Ray's processes, and is not for users
    listed = set(first_column(sections("configuration")["environment"]))
    assert listed == real | {"RAY_AUTH_TOKEN"}
    named = set(re.findall(r"TINYWATCH_[A-Z_]+", "".join(PAGES.values())))
    assert named <= real | {"TINYWATCH_TEST_DATA", "TINYWATCH_FUZZ"}


def test_the_reference_has_the_clients_calls():
    listed = dict(one[:-1].split("(", 1) for one in first_column(sections("python")["the-client"]))
    real = {name: one for name, one in vars(Client).items() if callable(one) and name[0] != "_"}
    assert listed.keys() == real.keys()
    for name, arguments in listed.items():
        by_keyword = set(re.findall(r"(\w+)=", arguments))
        assert by_keyword <= inspect.signature(real[name]).parameters.keys(), name


def test_the_reference_has_the_routes(redis_url, tmp_path):
    def plain(path):
        return re.sub(r"\{\w+\}|[A-Z_]+", "*", path.removeprefix("/api/v1/"))

    with api_alone(redis_url, tmp_path) as api:
        paths = api.app.openapi()["paths"]
    real = {(method.upper(), plain(path)) for path in paths for method in paths[path]}
    beside = [one for one in spans(sections("api")["routes"]) if re.fullmatch(r"/\w+", one)]
    listed = {("GET", one) for one in beside}
    for row in sections("api")["routes"].splitlines():
        methods, waiting = [], []
        for word in " ".join(first_column(row)).split():
            if word.isupper():
                waiting.append(word)
            else:
                methods, waiting = waiting or methods, []
                listed |= {(method, plain(word)) for method in methods}
    assert listed == real


def test_the_reference_has_the_events_and_the_keys():
    named = set(spans(PAGES["events"]))
    assert set(events.TYPES) <= named
    assert {
        one for one in SPANS if re.fullmatch(r"(stream|zone|line|object)\.[a-z]+", one)
    } <= named
    assert {one for one in named if re.fullmatch(r"[a-z]+\.[a-z]+", one)} <= set(events.TYPES)
    assert {*events.DetectionsEvent.model_fields, *events.ObjectEvent.model_fields} <= named
    keys = re.findall(r'"tinywatch:([\w-]+)', SOURCE[ROOT / "pipeline" / "keys.py"])
    assert {one.split(":")[1] for one in first_column(sections("events")["in-redis"])} == set(keys)


@cache
def nodes():
    return [node for text in SOURCE.values() for node in ast.walk(ast.parse(text))]


def test_the_quoted_messages_are_the_products():
    docstrings = {id(one.value) for one in nodes() if isinstance(one, ast.Expr)}
    texts = [
        one.value for one in nodes() if isinstance(one, ast.Constant) and id(one) not in docstrings
    ]
    for whole in (one for one in nodes() if isinstance(one, ast.JoinedStr)):
        texts.append("".join(p.value if isinstance(p, ast.Constant) else "…" for p in whole.values))
    said = "\n".join(one for one in texts if isinstance(one, str))
    quoted = first_column(PAGES["troubleshooting"])
    assert quoted and not [one for one in quoted if one not in said]


def test_the_files_and_methods_that_are_named_exist():
    folders = *LAYERS, "tests", "benchmarks"
    paths = "".join(f"{path}\n" for one in folders for path in (ROOT / one).rglob("*.*"))
    files = {one for one in SPANS if re.fullmatch(r"[\w/]+\.(py|lua|js)", one)}
    assert {one for one in files if f"/{one}\n" not in paths} == {"model.py"}  # a user's own
    classes = [one for one in nodes() if isinstance(one, ast.ClassDef)]
    methods = {f"{one.name}.{getattr(part, 'name', '')}" for one in classes for part in one.body}
    assert {one for one in SPANS if re.fullmatch(r"[A-Z][a-z]\w+\.\w+", one)} <= methods


@pytest.mark.parametrize("name", blocks("json"))
def test_a_json_block_is_what_the_product_writes(name):
    text = BLOCKS[name].text
    if name.startswith("monitoring"):
        record = logging.makeLogRecord({"stream": "dock", "event": "stream.offline"})
        assert json.loads(JsonLines().format(record)).keys() == json.loads(text).keys()
    else:
        is_frame = json.loads(text)["type"] == "detections"
        read = events.DetectionsEvent.model_validate_json if is_frame else events.read_change
        assert events.json_lines([read(text)]).decode() == text


@pytest.mark.parametrize("name", blocks("yaml"))
def test_a_yaml_block_loads(name, tmp_path):
    text = BLOCKS[name].text
    (path := tmp_path / "block.yaml").write_text(text)
    if name.startswith("rules"):
        Rulebook.read(path).defaults.rules.check(["person"])
    else:
        config = Config.read(path, dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "secret"))
        assert config.streams or config.sinks


def test_the_configuration_and_the_spreadsheet_are_accepted(
    model, redis_url, tmp_path, monkeypatch
):
    """No service runs on this Redis, so nothing connects to their addresses."""

    def apply_text(text):
        (path := tmp_path / "tinywatch.yaml").write_text(text)
        apply(Config.read(path.relative_to(tmp_path)), Catalog(Store(redis_url)))

    monkeypatch.setenv("GATE_PASSWORD", "secret")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    shutil.copy(model, tmp_path / "models" / "street")
    text = BLOCKS["configuration#configuration yaml"].text
    with pytest.raises(UsageError) as refusal:
        apply_text(text.replace("person", "persn"))
    assert f"error: {refusal.value}\n" == BLOCKS["configuration#configuration text"].text
    apply_text(text)
    (tmp_path / "cameras.csv").write_text(*blocks("csv").values())
    with Client(redis_url) as client:
        assert client.import_streams("cameras.csv", update=True) == ["gate", "yard"]
        assert [(one.fps, one.min_score) for one in client.streams()] == [(2, 0.6), (2, None)]
