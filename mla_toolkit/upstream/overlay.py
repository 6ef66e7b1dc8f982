"""A module with some names replaced, for the one importer that it is handed to."""

from types import ModuleType
from typing import Any


class Overlay:
    def __init__(self, module: ModuleType, **replaced: Any) -> None:
        self.__dict__.update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        if name == "_module":  # asked of an empty instance by copy and pickle
            raise AttributeError(name)
        return getattr(self._module, name)
