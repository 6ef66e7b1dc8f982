"""Which of a scene's inactive agents its scripts can switch on."""

import re
from dataclasses import dataclass
from functools import cached_property

from mla_toolkit.unity.project.code_effects import SceneCode
from mla_toolkit.unity.project.components import Components, Role
from mla_toolkit.unity.project.hierarchy import GameObject, Hierarchy
from mla_toolkit.unity.project.objects import Object

ACTIVATES = r"SetActive(?:Recursively)?\s*\((?!\s*false\s*\))"
ENABLES = r"enabled\s*=(?!=)(?!\s*false\s*;)"
_WALKS_CHILDREN = (
    r"GetChild\s*\(|foreach\s*\(\s*Transform\b|[tT]ransform\s*\.\s*Find\s*\("
    r"|InChildren\s*<[^>]*>\s*\(\s*(?:includeInactive\s*:\s*)?true"
)
_FINDS_INACTIVE = (
    r"FindObjectsInactive\s*\.\s*Include|FindObjectsOfTypeAll|GetRootGameObjects"
    r"|FindObjects?OfType\s*<[^>]*>\s*\(\s*(?:includeInactive\s*:\s*)?true"
)


@dataclass(frozen=True)
class _Switch:
    """A component that can switch things on, and what it has a hold of."""

    name: str
    node: GameObject
    held: frozenset[GameObject]  # its saved references point at these, or at their components
    activates: bool  # GameObjects
    enables: bool  # components
    is_read: bool = False  # its C# is at hand
    walks_children: bool = False
    finds_inactive: bool = False

    def reaches(self, node: GameObject) -> bool:
        if self.finds_inactive or node in self.held:
            return True
        above = node.with_ancestors()
        return self.walks_children and any(each is self.node or each in self.held for each in above)


class Switches:
    def __init__(self, hierarchy: Hierarchy, components: Components, code: SceneCode) -> None:
        self._hierarchy, self._components, self._code = hierarchy, components, code

    def activator(self, node: GameObject, agent: Object | None) -> str | None:
        """The script that may bring this agent to life, if there is one."""
        names = [self._opened.get(each) for each in node.with_ancestors() if not each.active_self]
        if agent and not agent.enabled:
            line = set(node.with_ancestors())
            enablers = (
                switch.name
                for switch in self._switches
                if switch.enables and self._is_live(switch.node)
                if switch.reaches(node) or (switch.is_read and switch.node in line)
            )
            names.append(next(enablers, None))
        return names[0] if names and all(names) else None

    def _is_live(self, node: GameObject) -> bool:
        return all(each.active_self or each in self._opened for each in node.with_ancestors())

    @cached_property
    def _opened(self) -> dict[GameObject, str]:
        """The inactive objects that may be activated, each with the script that can."""
        closed = [node for node in self._hierarchy.game_objects if not node.active_self]
        opened: dict[GameObject, str] = {}
        waiting = [switch for switch in self._switches if switch.activates]
        while waiting:
            live = {
                switch
                for switch in waiting
                if all(n.active_self or n in opened for n in switch.node.with_ancestors())
            }
            for switch in (each for each in waiting if each in live):
                searches = switch.walks_children or switch.finds_inactive
                for node in filter(switch.reaches, closed) if searches else switch.held:
                    opened.setdefault(node, switch.name)
            waiting = [switch for switch in waiting if switch not in live] if live else []
        return opened

    @cached_property
    def _switches(self) -> list[_Switch]:
        nodes = self._hierarchy.game_objects
        switches = (self._switch(node, each) for node in nodes for each in node.scripts)
        return [switch for switch in switches if switch]

    def _switch(self, node: GameObject, component: Object) -> _Switch | None:
        if self._components.role(component) not in (Role.OTHER, Role.AGENT, Role.UNIDENTIFIED):
            return None
        path, cls = (
            self._components.script_path(component),
            self._components.script_class(component),
        )
        name = path.name if path else f"a script on '{node.name}'"
        if self._has_activating_event(component) or (
            cls is None and (path or not self._code.codebase.is_whole)
        ):
            return _Switch(name, node, self._held(component, component.references()), True, True)
        if cls is None:
            return None
        activates, enables = cls.has(ACTIVATES), cls.has(ENABLES)
        paths = component.references()
        if not (activates or enables):  # it may keep the list that another script goes through
            paths = [each for each in paths if self._is_used_to_activate(each.partition(".")[0])]
            return _Switch(name, node, self._held(component, paths), True, False) if paths else None
        searches = cls.has(_WALKS_CHILDREN), cls.has(_FINDS_INACTIVE)
        return _Switch(
            name, node, self._held(component, paths), activates, enables, True, *searches
        )

    def _held(self, component: Object, paths: list[str]) -> frozenset[GameObject]:
        local = (path for path in paths if component.asset(path) is None)
        return frozenset(filter(None, (self._hierarchy.owner(component.target(p)) for p in local)))

    def _has_activating_event(self, component: Object) -> bool:
        return any(
            path.endswith("m_MethodName") and value.raw in ("SetActive", "set_enabled")
            for fields in component.layers()
            for path, value in fields.items()
        )

    def _is_used_to_activate(self, field: str) -> bool:
        use = rf"\.{re.escape(field)}\b"
        return any(source.has(use) for source in self._code.using(ACTIVATES))
