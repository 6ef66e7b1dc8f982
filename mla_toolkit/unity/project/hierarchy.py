"""The tree of GameObjects in a resolved scene or prefab."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from mla_toolkit.unity.project.objects import Object
from mla_toolkit.unity.project.serialized import BEHAVIOUR, GAME_OBJECT, TRANSFORMS


@dataclass(eq=False)
class GameObject:
    data: Object
    components: list[Object] = field(default_factory=list)
    children: list["GameObject"] = field(default_factory=list)
    parent: "GameObject | None" = None
    _active: bool | None = None

    @property
    def name(self) -> str:
        return self.data.text("m_Name", default=self.data.gap.name if self.data.gap else "")

    @cached_property
    def active_self(self) -> bool:
        return self.data.flag("m_IsActive", default=True)

    @property
    def active(self) -> bool:
        """Whether it and all its ancestors are active."""
        unsettled = []
        node: GameObject | None = self
        while node and node._active is None:
            unsettled.append(node)
            node = node.parent
        active = node is None or bool(node._active)
        for node in reversed(unsettled):
            active = node._active = active and node.active_self
        return active

    def with_ancestors(self) -> Iterator["GameObject"]:
        node: GameObject | None = self
        while node:
            yield node
            node = node.parent

    @cached_property
    def scripts(self) -> list[Object]:
        return [component for component in self.components if component.kind == BEHAVIOUR]

    def with_active_descendants(self) -> Iterator["GameObject"]:
        """What GetComponentsInChildren searches while this object is active."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += [child for child in reversed(node.children) if child.active_self]


class Hierarchy:
    def __init__(self, objects: dict[int, Object]) -> None:
        self._objects = objects
        self._nodes = {key: GameObject(o) for key, o in objects.items() if o.kind == GAME_OBJECT}
        parents: dict[int, int] = {}
        for each in objects.values():
            if each.game_object not in self._nodes:
                continue
            if each.kind in TRANSFORMS:
                parents.setdefault(each.game_object, each.parent)
            else:
                self._nodes[each.game_object].components.append(each)
        self.game_objects = self._connect(parents)

    def owner(self, key: int | None) -> GameObject | None:
        """The GameObject with this id, or the one that has the component with this id."""
        found = self._objects.get(key or 0)
        if found is None:
            return None
        return self._nodes.get(key or 0) or self._nodes.get(found.game_object)

    def script(self, key: int | None) -> Object | None:
        found = self._objects.get(key or 0)
        return found if found and found.kind == BEHAVIOUR else None

    def _connect(self, parents: dict[int, int]) -> list[GameObject]:
        """Link the nodes, and list those that hang on a root: not removed, nor in a loop."""
        reached = []
        for key, node in self._nodes.items():
            transform = self._objects.get(parents.get(key, 0))
            if transform is None:
                reached.append(node)
            elif parent := self._nodes.get(transform.game_object):
                node.parent = parent
                parent.children.append(node)
        for node in reached:
            reached += node.children
        return reached
