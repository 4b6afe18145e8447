"""Read and set the attributes and items of values."""

from __future__ import annotations

import ast

from tfscope.collectors.project import libraries
from tfscope.collectors.project.heap import Heap, Store
from tfscope.collectors.project.imports import Imports
from tfscope.collectors.project.scopes import FUNCTIONS, Scope
from tfscope.collectors.project.values import (
    ANY_FIELD,
    ANY_KEY,
    FITTED,
    GIVEN,
    GUESSED,
    PLAIN,
    SYMBOLIC,
    UNKNOWN,
    Kind,
    Value,
    made,
    part_of,
)

Key = str | int
"""A name, a key or a position. Keys and attributes are not told apart, since many classes of settings have both."""
# What is set on one of these may be read as a plain name.
_ANY_MODULE = ("__main__", "builtins")
_PROPERTIES = {"property", "cached_property"}


def key_of(index: ast.expr) -> Key:
    if isinstance(index, ast.Constant) and isinstance(index.value, str | int):
        return index.value
    return ANY_KEY


def field_for(owner: Value, key: Key) -> str:
    """Only a tuple keeps its items where they were put."""
    if isinstance(key, int) and owner.name != "builtins.tuple()":
        return ANY_KEY
    return str(key)


def _guessed(values: set[Value]) -> set[Value]:
    return {each._replace(name=GUESSED) if each.kind in (Kind.FUNCTION, Kind.METHOD) else each for each in values}


class Objects:
    def __init__(self, heap: Heap, imports: Imports) -> None:
        self._heap = heap
        self._imports = imports
        self._scopes = heap.files.scopes

    def attribute(self, owners: set[Value], name: str, node: ast.AST) -> set[Value]:
        found: set[Value] = set()
        for owner in list(owners):
            found |= {owner} if name == "__dict__" else self._attribute(owner, name, node)
        return found

    def any_attribute(self, owners: set[Value], node: ast.AST) -> set[Value]:
        """Return what `getattr` can give when the name is not spelt out."""
        found: set[Value] = set()
        for owner in list(owners):
            if owner.kind is Kind.LIBRARY:
                found.add(part_of(owner, "Any"))
            elif owner.node is None:
                found.add(UNKNOWN)
            else:
                names = {
                    name for each in self._heap.lineage(owner.node) if each for name in self._scopes[each].bindings
                }
                for name in names | self._heap.fields[owner].keys():
                    values = set() if name.startswith("__") else self._attribute(owner, name, node)
                    found |= values if owner.kind is Kind.MODULE else _guessed(values)
        return found

    def _attribute(self, owner: Value, name: str, node: ast.AST) -> set[Value]:
        heap = self._heap
        is_called = getattr(heap.files.parent(node), "func", None) is node
        match owner.kind:
            case Kind.PLAIN:
                return {Value(Kind.LIBRARY, f"builtins.str.{name}") if is_called else PLAIN}
            case Kind.MODULE:
                return self._imports.member(owner, name, node)
            case Kind.CLASS | Kind.INSTANCE:
                return self._of_own(owner, name, node)
            case Kind.FUNCTION | Kind.METHOD:
                return self._of_function(owner, name, node, is_called)
            case Kind.UNKNOWN:
                return {UNKNOWN} | _guessed(self._by_name(name, node, anywhere=True))
        if owner.name == "sys" and name == "modules":
            return {UNKNOWN}
        if not owner.origin:
            return heap.get(owner, name) | {
                Value(Kind.LIBRARY, libraries.canonical(part_of(owner, name, is_called).name))
            }
        if libraries.is_container(owner) or libraries.is_iterator(owner):
            is_method = not owner.is_part and (is_called or libraries.changes_container(name))
            return {part_of(owner, name) if is_method else PLAIN}
        if name in libraries.PLAIN_ATTRIBUTES or libraries.is_size_of_space(owner, name):
            return {PLAIN}
        if name == "shape":
            heap.put(made("tuple", node), ANY_KEY, {PLAIN})
            return {made("tuple", node)}
        if libraries.is_data(owner) or owner == SYMBOLIC:
            is_method = is_called or name in libraries.CHANGES_ITEMS
            return {part_of(GIVEN if owner == SYMBOLIC else owner, name, is_method) if is_method else owner}
        is_method = is_called and libraries.is_keras(owner)  # which `setattr` with an unknown name does not replace
        stored = heap.fields[owner].get(name, set()) if is_method else heap.get(owner, name)
        found = stored | {part_of(owner, name, is_called)}
        return found | self._by_name(name, node) if heap.is_vague(owner) and libraries.is_keras(owner) else found

    def _of_function(self, function: Value, name: str, node: ast.AST, is_called: bool) -> set[Value]:
        """A decorator may have given it methods, such as `register` and `cache_clear`, which change what it does."""
        if stored := self._heap.get(function, name):
            return stored
        if is_called and not name.startswith(("get_", "experimental_get_", "__call__", "python_function")):
            self._heap.stores.setdefault(Store(node, function, ANY_KEY))
        return {UNKNOWN} if name in ("__globals__", "__closure__", "__self__") else {function}

    def _of_super(self, definition: ast.AST | None, name: str, node: ast.AST) -> set[Value]:
        heap = self._heap
        parameters = heap.files.scope_of[node].parameters
        members = heap.members(heap.lineage(definition)[1:], name)
        found: set[Value] = set()
        for receiver in [each for each in heap.values[parameters[0]] if each.node] if parameters else ():
            for binding in members:
                found |= self._bound(receiver, binding, node)
            if not members:
                found.add(
                    Value(Kind.LIBRARY, f"{heap.library_base(receiver) or 'builtins.object'}().{name}", receiver.node)
                )
        return found

    def _of_own(self, owner: Value, name: str, node: ast.AST) -> set[Value]:
        heap = self._heap
        if owner.name == "super":
            return self._of_super(owner.node, name, node)
        if name == "__class__":
            return {owner._replace(kind=Kind.CLASS)}
        lineage = heap.lineage(owner.node)
        holders = [owner, UNKNOWN, *(Value(Kind.CLASS, node=each) for each in lineage)]
        found = set().union(*(heap.fields[each].get(name, ()) for each in holders))
        for binding in heap.members(lineage, name):
            found |= self._bound(owner, binding, node)
        if heap.is_own_field(owner, name):
            return found
        if base := heap.library_base(owner):
            if base.startswith("keras.callbacks.") and name == "model":
                return set(heap.named[FITTED])
            return found | {Value(Kind.LIBRARY, f"{base}().{name}", owner.node)}
        found |= heap.get(owner, name)  # which has what `setattr` was given under any name
        if name in libraries.CHANGES_ITEMS | {"get", "items", "values"} and not self._heap.methods(owner).get(name):
            return {part_of(made("dict", owner.node or node), name)}  # of its `__dict__`, or of a base such as dict
        return found | self.invoke(owner, "__getattr__", node, [{PLAIN}])

    def _bound(self, owner: Value, binding: ast.AST, node: ast.AST) -> set[Value]:
        """Return what a member of a class gives when it is looked up."""
        heap = self._heap
        found = set()
        for value in list(heap.values[binding]):
            scope = self._scopes[value.node] if value.kind is Kind.FUNCTION and value.node else None
            if value.kind is Kind.INSTANCE and "__get__" in heap.methods(value):
                found |= self.invoke(value, "__get__", node, [{owner}, {owner._replace(kind=Kind.CLASS)}])
            elif scope is None or "staticmethod" in scope.decorators:
                found.add(value)
            elif "setter" in scope.decorators:
                continue
            elif "classmethod" in scope.decorators:
                found.add(self._method(scope, owner._replace(kind=Kind.CLASS)))
            elif owner.kind is Kind.CLASS:
                found.add(value)
            elif scope.decorators & _PROPERTIES:
                self._method(scope, owner)
                found |= self.enter(scope, node)
            else:
                found.add(self._method(scope, owner))
        return found

    def _method(self, scope: Scope, receiver: Value) -> Value:
        assert isinstance(scope.node, FUNCTIONS)
        if scope.parameters:
            self._heap.add(self._heap.values, scope.parameters[0], [receiver])
        elif scope.node.args.vararg:
            self._heap.put(made("list", scope.node.args.vararg), ANY_KEY, {receiver})
        return Value(Kind.METHOD, node=scope.node)

    def enter(self, scope: Scope, node: ast.AST) -> set[Value]:
        """Run a function whose parameters have their values, and return its result."""
        self._heap.callees[node].add(scope)
        self._heap.run(scope)
        if not scope.is_generator:
            return set(self._heap.returned[scope])
        self._heap.put(made("generator", node), ANY_KEY, self._heap.returned[scope])
        return {made("generator", node)}

    def give_rest(self, scope: Scope) -> None:
        """Give a function's `*args` and `**kwargs` their containers."""
        assert isinstance(scope.node, FUNCTIONS)
        for kind, rest in (("list", scope.node.args.vararg), ("dict", scope.node.args.kwarg)):
            if rest:
                self._heap.add(self._heap.values, rest, [made(kind, rest)])

    def _by_name(self, name: str, node: ast.AST, anywhere: bool = False) -> set[Value]:
        """Return what any of the project's objects has under that name, or any of its Keras objects."""
        heap = self._heap
        found = heap.named.get(name, set()) | heap.fields[UNKNOWN].get(name, set())
        for scope in heap.running_with(name):
            instance = Value(Kind.INSTANCE, node=scope.node)
            for binding in scope.bindings[name]:
                if scope.is_class and (anywhere or heap.is_keras(instance)):
                    found |= self._bound(instance, binding, node)
                elif anywhere and isinstance(binding, (*FUNCTIONS, ast.ClassDef)):
                    found |= heap.values[binding]
        return found

    def invoke(self, owner: Value, method: str, node: ast.AST, arguments: list[set[Value]]) -> set[Value]:
        """Call a method that Python calls by itself, such as `__getitem__`."""
        heap = self._heap
        scope = heap.methods(owner).get(method) if owner.kind is Kind.INSTANCE else None
        if scope is None:
            return set()
        for parameter, values in zip(scope.parameters, [{owner}, *arguments], strict=False):
            heap.add(heap.values, parameter, values)
        return self.enter(scope, node)

    def set_attribute(
        self, node: ast.AST, owners: set[Value], name: str, values: set[Value], source: ast.expr | None
    ) -> None:
        """A number or a tensor has no attributes to set, so there the object has been lost track of."""
        heap = self._heap
        if name == "__dict__":
            name = ANY_KEY
        for replaced in [each for value in values if name == "__class__" for each in heap.member_names(value)]:
            heap.stores.update({Store(node, owner, replaced): None for owner in owners - {PLAIN, GIVEN}})
        if (
            GIVEN in owners
            or any(each.name in _ANY_MODULE for each in owners)
            or (heap.is_last_resort and owners == {PLAIN})
        ):
            owners = owners | {UNKNOWN}
        for owner in owners - {PLAIN, GIVEN}:
            members = heap.members(heap.lineage(owner.node), name) if owner.kind is Kind.INSTANCE else []
            setters = [self._scopes[each] for each in members if isinstance(each, FUNCTIONS)]
            setters = [scope for scope in setters if "setter" in scope.decorators and len(scope.parameters) == 2]
            for setter in setters:
                heap.add(heap.values, setter.parameters[1], values)
                self._method(setter, owner)
                self.enter(setter, node)
            self._run_setting_hooks(node, owner, members, values)
            if not setters:
                heap.put(owner, name, values)
                heap.stores[Store(node, owner, ANY_FIELD if (owner, name) == (UNKNOWN, ANY_KEY) else name)] = source

    def _run_setting_hooks(self, node: ast.AST, owner: Value, members: list[ast.AST], values: set[Value]) -> None:
        """Run a descriptor's `__set__`, and the class's own `__setattr__`."""
        for descriptor in [value for each in members for value in self._heap.values[each]]:
            self.invoke(descriptor, "__set__", node, [{owner}, values])
        self.invoke(owner, "__setattr__" if values else "__delattr__", node, [{PLAIN}, values])

    def item(self, owners: set[Value], key: Key, node: ast.AST, copies_arrays: bool = False) -> set[Value]:
        """An array that is indexed by another array gives a copy, and otherwise a view."""
        heap = self._heap
        found: set[Value] = set()
        for owner in list(owners):
            if libraries.is_data(owner):
                found.add(made("data", node) if copies_arrays and owner != GIVEN else owner)
                heap.add(heap.held, node, [owner] if copies_arrays else [])  # one numpy integer gives a view after all
            elif owner.kind is Kind.INSTANCE and "__getitem__" in heap.methods(owner):
                found |= self.invoke(owner, "__getitem__", node, [{PLAIN}])
            elif owner.name.startswith(libraries.DATASET):
                found.add(GIVEN)
            elif owner.kind in (Kind.PLAIN, Kind.UNKNOWN) or owner == SYMBOLIC:
                found.add(owner)
            elif owner.kind is not Kind.LIBRARY:
                found |= heap.get(owner, ANY_KEY if isinstance(key, int) else key)
            elif libraries.is_container(owner) or libraries.is_iterator(owner):
                found |= heap.get(owner, field_for(owner, key))
            else:
                name = "item" if field_for(owner, key) == ANY_KEY else str(key).replace(".", "_")
                found |= heap.get(owner, field_for(owner, key)) | {part_of(owner, name)}
        return found

    def items(self, owners: set[Value], node: ast.AST) -> set[Value]:
        """Return what a loop over these values gives."""
        found: set[Value] = set()
        for owner in list(owners):
            if owner.origin in libraries.MAPPINGS and not owner.is_part:
                found.add(PLAIN)
            elif iterators := self.invoke(owner, "__iter__", node, []):
                found |= self.item(iterators - {owner}, ANY_KEY, node)
            else:
                found |= self.item({owner}, ANY_KEY, node)
            found |= self.invoke(owner, "__next__", node, [])
            if libraries.is_iterator(owner) and owner.node is not node:
                self._heap.stores.setdefault(Store(node, owner, ANY_KEY))
        return found

    def put_item(self, owner: Value, key: Key, values: set[Value]) -> None:
        self._heap.put(owner, field_for(owner, key), values)

    def copy_items(self, sources: set[Value], target: Value, node: ast.AST) -> None:
        for source in list(sources):
            if source.origin in libraries.MAPPINGS and target.origin in libraries.MAPPINGS:
                for field, values in list(self._heap.fields[source].items()):
                    self._heap.put(target, field, values)
            elif target.origin in libraries.MAPPINGS:  # the source has pairs of a key and a value
                pairs = self.items({source}, node)
                known = set(filter(libraries.is_container, pairs))
                self._heap.put(target, ANY_KEY, (pairs - known) | self.item(known, 1, node))
            else:
                self._heap.put(target, ANY_KEY, self.items({source}, node))

    def set_item(
        self, node: ast.AST, owners: set[Value], key: Key, values: set[Value], source: ast.expr | None
    ) -> None:
        if self._heap.is_last_resort and owners == {PLAIN}:
            owners = {UNKNOWN}
        for owner in owners - {PLAIN}:
            if isinstance(getattr(node, "ctx", None), ast.Del):
                self.invoke(owner, "__delitem__", node, [{PLAIN}])
            if owner.kind is Kind.INSTANCE and "__setitem__" in self._heap.methods(owner):
                self.invoke(owner, "__setitem__", node, [{PLAIN}, values])
                continue
            if not libraries.is_data(owner):
                self.put_item(owner, key, values)
            self._heap.stores[Store(node, owner, field_for(owner, key))] = source

    def entered(self, managers: set[Value], node: ast.AST) -> set[Value]:
        """Return what `with` gives."""
        found: set[Value] = set()
        for manager in list(managers):
            self.invoke(manager, "__exit__", node, [{PLAIN}] * 3)
            if manager.kind is Kind.INSTANCE:
                found |= self.invoke(manager, "__enter__", node, [])
            else:
                found |= self._heap.get(manager, ANY_KEY) if libraries.is_iterator(manager) else {manager}
        return found
