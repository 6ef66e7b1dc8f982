"""Patch mlagents' modules as they are imported, whoever imports them.

mla_toolkit.pth imports this whenever Python starts. So it stands outside the package, imports
nothing, and loads `mla_toolkit.upstream.patches` only once a module of mlagents is asked for.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class MlagentsPatchFinder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if not name.startswith(("mlagents.", "mlagents_envs.")):
            return None
        try:
            from mla_toolkit.upstream.patch_loader import patched_spec
        except ModuleNotFoundError:  # an editable install whose checkout is gone
            return None
        return patched_spec(name, path)


sys.meta_path.insert(0, MlagentsPatchFinder())
