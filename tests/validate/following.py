"""A user who does what a fix says, word for word, and knows nothing else."""

import copy
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from mla_toolkit.api.fix import fix_config
from mla_toolkit.cli.validate import main
from mla_toolkit.config.document import parse_document
from mla_toolkit.config.flags import FLAGS
from mla_toolkit.config.schema import ANY_NAME, sections_with, shipped_schema
from tests.validate.support import findings

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_DEST = {flag.option: flag.dest for flag in FLAGS}


@dataclass
class Attempt:
    """A try at training. `data` is the config, which is written out anew for each check."""

    data: dict
    behaviors: tuple = ()
    flags: dict = field(default_factory=dict)
    by_mla_learn: bool = False

    @property
    def text(self):
        return yaml.dump(self.data, Dumper=_DUMPER, sort_keys=False)

    def findings(self):
        launch = {"flags": self.flags, "by_mla_learn": self.by_mla_learn}
        return findings(self.text, *self.behaviors, **launch)

    def section(self, path):
        section = self.data
        for step in path:
            if isinstance(section, dict) and section.get(step) is None:
                section[step] = {}
            section = section[step]
        return section


class Reader:
    """One finding of an attempt, and a copy of that attempt to change."""

    def __init__(self, attempt, finding):
        self.attempt, self.finding = copy.deepcopy(attempt), finding
        self._paths = list(_paths(parse_document(attempt.text, "config.yaml").root))
        at_key = (
            path for path, node in self._paths if node.key and node.key.place == finding.place
        )
        at_value = (path for path, node in self._paths if node.place == finding.place)
        self.path = next(at_key, None) or next(at_value, ())

    @property
    def holder(self):
        return self.attempt.section(self.path[:-1])

    @property
    def trainer(self):
        if self.path[:1] == ("default_settings",) or "behaviors" not in self.attempt.data:
            return ("default_settings",)
        listed = self.attempt.data["behaviors"]
        return ("behaviors", self.finding.behavior or next(iter(listed)))

    def on_line(self, number):
        return next(p for p, n in self._paths if n.key and n.key.place.line == int(number))

    def home_of(self, key):
        """The section that takes `key`: beside the finding, or else where the manual has it."""
        homes = [path for path, _ in sections_with(key, shipped_schema())]
        for depth in range(len(self.path), 0, -1):
            if isinstance(self.path[depth - 1], str) and any(
                home[-1:] == self.path[depth - 1 : depth] for home in homes
            ):
                return self.path[:depth]
        home = min(homes, key=lambda path: ("hyperparameters" not in path, len(path)))
        return (*self.trainer, *home[2:]) if home[:2] == ("behaviors", ANY_NAME) else home

    def under(self, words):
        steps = tuple(words.split(" > "))
        if steps[0] in shipped_schema()["properties"]:
            return steps
        if steps[0] in ("completion_criteria", "sampler_parameters", "value"):
            lesson = self.path[:4] if "curriculum" in self.path[:-1] else self.path[:2]
            return (*lesson, *steps)
        return (*self.trainer, *steps)

    def set(self, written, section=None):
        for key, value in yaml.safe_load(written).items():
            self.attempt.section(self.home_of(key) if section is None else section)[key] = value

    def write(self, written):
        self.holder[self.path[-1]] = yaml.safe_load(written)

    def take(self, path=None):
        path = path or self.path
        return self.attempt.section(path[:-1]).pop(path[-1])

    def remove(self, name):
        if name.startswith("--"):
            del self.attempt.flags[_DEST[name]]
            return
        named = [path for path, _ in self._paths if path[-1:] == (name,)]
        self.take(
            max(named, key=lambda path: sum(map(str.__eq__, map(str, path), map(str, self.path))))
        )

    def move(self, section, key=None):
        value = self.take()
        target = self.attempt.section(section)
        assert (key or self.path[-1]) not in target, "that would be a duplicate key"
        target[key or self.path[-1]] = value

    def rename(self, old, new):
        text = re.sub(rf"(?<![\w/]){re.escape(old)}(?![\w/])", new, self.attempt.text)
        self.attempt.data = yaml.safe_load(text)

    def in_unity(self, **changes):
        (behavior,) = self.attempt.behaviors
        spec = {key: changes.pop(key) for key in ("branches",) if key in changes}
        self.attempt.behaviors = (
            replace(behavior, spec=replace(behavior.spec, **spec), **changes),
        )


def _paths(node, path=()):
    children = dict(enumerate(node.value)) if isinstance(node.value, list) else node.value
    for key, child in children.items() if isinstance(children, dict) else ():
        yield (*path, key), child
        yield from _paths(child, (*path, key))


def ways_to_follow(attempt, finding):
    """Each alternative that the fix offers, carried out, by the words that offered it."""
    ways = {}
    for pattern, act in _PHRASES:
        for match in re.finditer(pattern, finding.help):
            reader = Reader(attempt, finding)
            act(reader, *match.groups())
            ways[match[0]] = reader.attempt
    if finding.edits:
        ways["--fix"] = replace(attempt, data=yaml.safe_load(fix_config("config.yaml").after.text))
    return ways


def _did_you_mean(reader, word):
    finding, flags = reader.finding, reader.attempt.flags
    if finding.rule == "run-not-found":
        flags["initialize_from" if "initialize_from" in flags else "run_id"] = word
    elif finding.rule == "unknown-key":
        reader.move(reader.path[:-1], word)
    else:
        reader.write(word)


def _run(reader, line):
    program, *arguments = shlex.split(line)
    assert program == "mla-validate"
    main(arguments)
    new = Path(arguments[-1])
    reader.attempt.data = yaml.safe_load(new.read_text(encoding="utf-8"))
    new.unlink()


def _paste_example(reader, *_):
    reader.take()
    for key, section in yaml.safe_load(reader.finding.example).items():
        reader.attempt.section([key]).update(section)


def _name_checkpoints(reader, flag):
    reader.remove(flag)
    for name, settings in yaml.safe_load(reader.finding.example).items():
        behaviors = reader.attempt.data["behaviors"]
        behaviors[name] = behaviors[name] | settings


def _within(reader, limits):
    """Take a value at the last limit that is named."""
    bound = re.search(r"(at most|at least|above) (\S+)$", limits)
    value = yaml.safe_load(bound[2])
    reader.holder[reader.path[-1]] = value + 1 if bound[1] == "above" else value


def _merge_into(reader, line):
    target, value = reader.on_line(line), reader.take()
    reader.attempt.section(target).update(value)


def _put_on_line(reader, line):
    *section, key = reader.on_line(line)
    reader.attempt.section(section)[key] = reader.take()


def _set_on_line(reader, keys, line):
    section, stray = reader.attempt.section(reader.on_line(line)), reader.take()
    section.update({key: stray[key] for key in re.split(", | and ", keys)})


def _dissolve_defaults(reader):
    defaults = reader.attempt.data.pop("default_settings")
    shared = {k: v for k, v in defaults.items() if k != "hyperparameters"}
    behaviors = reader.attempt.data["behaviors"]
    behaviors.update(
        {name: {"trainer_type": "ppo"} | shared | own for name, own in behaviors.items()}
    )


def _switch_to_poca(reader, also_defaults, keys):
    for section in [reader.trainer, *([("default_settings",)] if also_defaults else [])]:
        reader.set("trainer_type: poca", section)
        for key in re.split(", | and ", keys) if keys else ():
            reader.attempt.section([*section, "hyperparameters"]).pop(key, None)


def _gather_memory(reader, keys, written):
    for key in re.split(", | and ", keys):
        del reader.holder[key]
    if written:
        reader.set(written)


def _swap(reader):
    section = reader.holder
    section["batch_size"], section["buffer_size"] = section["buffer_size"], section["batch_size"]


def _rename_everywhere(reader, new):
    reader.rename(reader.finding.behavior, new)
    reader.attempt.behaviors = tuple(replace(b, name=new) for b in reader.attempt.behaviors)


def _set_encoder(reader, written, reward):
    owner = ("reward_signals", reward) if reward else ()
    reader.set(written, (*reader.trainer, *owner, "network_settings"))


def _new_run(reader, without_resuming):
    reader.attempt.flags["run_id"] = "never used"
    if without_resuming:
        reader.remove("--resume")


def _replace_flag(reader, old, new):
    reader.remove("--load" if old == "it" else old)
    reader.attempt.flags[_DEST[new]] = True


_MOVE = r"(?:Did you mean (\w+)\? )?[Mm]ove it "
_WHOLE = r"(?=[.,]| or more| to train| beside|$)"
_PHRASES = [
    (r"Did you mean (\S+)\?$", _did_you_mean),
    (r"Run: (.*)", _run),
    (
        r"[Tt]rain with mla-learn|Resume with mla-learn",
        lambda r: setattr(r.attempt, "by_mla_learn", True),
    ),
    # Keys
    (r"[Rr]emove (?:it|the line)(?:[.:]|, or | to take)", lambda r: r.take()),
    (r"[Rr]emove the section", lambda r: r.take()),
    (
        r"[Rr]emove (--[a-z-]+|(?!use_)[a-z]+_[a-z_]+|gail|rnd|resume|deterministic)"
        r"(?![\w-])(?<!default_settings)(?!, and| and| from)",
        Reader.remove,
    ),
    (_MOVE + r"under ([\w >]+)", lambda r, key, path: r.move(r.under(path), key)),
    (_MOVE + "to the top level", lambda r, key: r.move((), key)),
    (_MOVE + "directly under the behavior's name", lambda r, key: r.move(r.trainer, key)),
    (_MOVE + "directly under the lesson", lambda r, key: r.move(r.path[:4], key)),
    (_MOVE + "directly under the parameter", lambda r, key: r.move(r.path[:2], key)),
    (r"Move network_settings out of reward_signals", lambda r: r.move(r.trainer)),
    (r"move it to the behavior's own (\w+)", lambda r, path: r.move(r.under(path))),
    (r"indent it under `behaviors:`", lambda r: r.move(["behaviors"])),
    (r"Move what it holds into the \w+ on line (\d+)", _merge_into),
    (r"put the value that you want on line (\d+)", _put_on_line),
    (r"set (.*) in the network_settings on line (\d+)", _set_on_line),
    (r"Replace it with the section below|add what follows to the section", _paste_example),
    (
        r"Start from these lines",
        lambda r: setattr(r.attempt, "data", yaml.safe_load(r.finding.example)),
    ),
    (r"Replace it with `(.*?)`", lambda r, written: (r.take(), r.set(written, r.path[:-1]))),
    (
        r"Remove it, and set `(.*?)` in that (\w+)",
        lambda r, w, s: (r.take(), r.set(w, (*r.path[:-1], s))),
    ),
    (r"Remove (use_recurrent.*?)\.(?: To use memory, add `(.*?)`)?", _gather_memory),
    (r"[Rr]emove default_settings, and copy", _dissolve_defaults),
    # Values
    (rf"(?:[Ss]et|Add|write|, or) `(?!trainer_type: poca)(\w+: [^`]*)`{_WHOLE}", Reader.set),
    (
        r"Set `trainer_type: poca`( here and in default_settings)?(?:, and remove (.*) from|\.)",
        _switch_to_poca,
    ),
    (r"Set `(.*?)` in default_settings", lambda r, written: r.set(written, ["default_settings"])),
    (
        r"[Aa]dd `(.*?)` under (behaviors|reward_signals)",
        lambda r, w, path: r.set(w, r.under(path)),
    ),
    (r"add `(.*?)` to it", lambda r, written: r.set(written, r.path)),
    (r"add `(.*?)` to the behavior", lambda r, written: r.set(written, r.trainer)),
    (r"Set `(.*?)` in the (?:behavior's|(\w+) reward's)", _set_encoder),
    (r"^Write (\S+)\.$", Reader.write),
    (r"(?:sampler such as|of a list:) `(.*?)`", Reader.write),
    (r"write `(\{\})` after the colon", Reader.write),
    (r"Use a (?:fraction|smaller share of max_steps,) such as ([\d.]*\d)", Reader.write),
    (r"^(?:Use|Name) (\w+)(?:, [\w, ]* or \w+| or \w+|)\.(?:$| If)", Reader.write),
    (r"The default is (\S+)\.$", Reader.write),
    (r"Use a value that is (.*?)\.(?: |$)", _within),
    (r"swap the two values", _swap),
    (r"Raise max_steps above ([\d,]+)", lambda r, n: r.write(str(int(n.replace(",", "")) + 1))),
    # Names
    (r"Rename '(.*?)' to '(.*?)' in the config", Reader.rename),
    (r"Rename it, for example to (\w+)", _rename_everywhere),
    # Flags
    (r"[Cc]hoose a new --run-id(,? and do not resume)?", _new_run),
    (
        r"add (--resume|--force|--inference)",
        lambda r, flag: r.attempt.flags.update({_DEST[flag]: True}),
    ),
    (r"Add --env BUILD", lambda r: r.attempt.flags.update(env_path="Game")),
    (r"use --num-envs 1", lambda r: r.attempt.flags.update(num_envs=1)),
    (r"[Rr]eplace (\S+) with (--\w+)", _replace_flag),
    (r"[Rr]emove (\S+?),? and (?:give each|name its)", _name_checkpoints),
    # Unity, as far as a spec shows it
    (r"Discrete Branches to 0", lambda r: r.in_unity(branches=())),
    (r"Branch 0 Size to (\d+)", lambda r, size: r.in_unity(branches=(int(size),))),
]
