"""PyYAML's errors in the words of someone who edits a config."""

import re

import yaml

_ALIGN = "Indent the keys of one section by the same number of spaces."

_EXPLANATIONS = (  # (part of PyYAML's wording, problem, fix)
    ("'\\t'", "YAML does not allow a tab here.", "Use spaces."),
    (
        "mapping values are not allowed",
        "YAML did not expect a key here.",
        f"{_ALIGN} Check that the line above has a colon and then a space after its key, and"
        " quote values that contain a colon.",
    ),
    (
        "could not find expected ':'",
        "This line is neither `key: value` nor a comment.",
        "Put a colon and a space after the key, or start the line with #.",
    ),
    ("expected <block end>", "This does not line up with the section around it.", _ALIGN),
    (
        "double-quoted scalar",
        "This double-quoted text is not closed, or has a backslash that YAML takes for an escape.",
        "Close the quotes. Write Windows paths with forward slashes or in single quotes.",
    ),
    ("quoted scalar", "This quote is never closed.", "Close it."),
    (
        "while parsing a flow",
        "This bracket is not closed properly.",
        "Close it, and check the commas.",
    ),
    (
        "undefined alias",
        "This alias has no anchor above it.",
        "Mark the value to reuse with &name before *name refers to it.",
    ),
    (
        "expected a single document",
        "`---` starts a second YAML document, and mlagents reads only one.",
        "Remove the line, and merge what follows into the first part.",
    ),
)
_AT_CONTEXT = ("could not find expected ':'", "quoted scalar", "while parsing a flow")


def explain_yaml_error(error: yaml.YAMLError, text: str) -> tuple[str, str, int]:
    """Return the problem, its fix and its offset in `text`."""
    if isinstance(error, yaml.reader.ReaderError):
        return (
            f"The character U+{ord(text[error.position]):04X} is not allowed in YAML.",
            "Delete it, and check that this is a text file saved as UTF-8.",
            error.position,
        )
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"This is not valid YAML: {error}.", "Correct it.", 0
    wording = ", ".join(part for part in (error.context, error.problem) if part)
    offset = error.problem_mark.index
    if text.startswith(("<<<<<<<", "=======", ">>>>>>>")) or "\n<<<<<<< " in text:
        return (
            "The file has the markers of an unfinished merge.",
            "Keep one side of each conflict and delete the <<<<<<<, ======= and >>>>>>> lines.",
            max(text.find("<<<<<<<"), 0),
        )
    if fence := re.search(r"^```", text, re.MULTILINE):
        return "This line is Markdown, not YAML.", "Delete the ``` lines.", fence.start()
    if error.context_mark and "'\\t'" not in wording and any(p in wording for p in _AT_CONTEXT):
        offset = error.context_mark.index
    for part, problem, fix in _EXPLANATIONS:
        if part in wording:
            return problem, fix, offset
    return f"This is not valid YAML: {wording}.", "Correct it, or quote the value.", offset
