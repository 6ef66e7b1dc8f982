"""Which entries of a folder are a run's own. It may also hold other runs, and users' files."""

from pathlib import Path

from mla_toolkit import files
from mla_toolkit.config.document import read_document
from mla_toolkit.errors import ToolkitError
from mla_toolkit.runs.layout import EVENT_FILES, LOGS, BehaviorFolder, configuration_path


def own_entries(run: Path) -> list[Path]:
    if not run.is_dir():
        return []
    entries = sorted(run.iterdir())
    own = {run / LOGS, configuration_path(run), *run.glob(f".*{files.PARTIAL_SUFFIX}")}
    for folder in map(BehaviorFolder, filter(Path.is_dir, entries)):
        if _is_a_behavior(folder):
            own |= {folder.path, folder.latest_model, folder.best_model}
    return [entry for entry in entries if entry in own]


def has_weights(run: Path) -> bool:
    folders = filter(Path.is_dir, own_entries(run))
    return any(path.suffix in (".pt", ".onnx") for folder in folders for path in folder.iterdir())


def stored_run_id(run: Path) -> str | None:
    """The --run-id that it was last trained under."""
    try:
        node = read_document(configuration_path(run)).root.get("checkpoint_settings", "run_id")
    except ToolkitError:
        return None
    return node.text if node else None


def _is_a_behavior(folder: BehaviorFolder) -> bool:
    if any(folder.path.glob(LOGS)) or any(folder.path.glob(f"*/{LOGS}")):
        return False  # a run of its own, or it has one inside
    saved = folder.latest_checkpoint.exists() or folder.best_checkpoint.exists()
    return saved or any(
        (*folder.steps(".pt"), *folder.steps(".onnx"), *folder.path.glob(EVENT_FILES))
    )
