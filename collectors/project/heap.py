"""What is known of the project's objects: their fields, what they hold, and every store to them."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from tfscope.collectors.project import libraries
from tfscope.collectors.project.files import Files
from tfscope.collectors.project.scopes import Scope
from tfscope.collectors.project.values import ANY_KEY, GUESSED, UNKNOWN, Kind, Value

# An expression that can stand for more objects than this is taken to stand for any.
MAX_VALUES = 40
_ITEM_METHODS = ("__call__", "__iter__", "__next__", "__getitem__", "__len__")


class Store(NamedTuple):
    """A place that changes a field of an object."""

    node: ast.AST
    """An assignment's target, or a call that changes the object in place."""
    owner: Value
    field: str


class Heap:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.has_grown = False
        self.is_last_resort = False
        """Whether an expression for which nothing has been found is now taken to be UNKNOWN."""
        self.values: dict[ast.AST, set[Value]] = defaultdict(set)
        """What each expression can stand for, and what each binding of a name is given."""
        self.fields: dict[Value, dict[str, set[Value]]] = defaultdict(lambda: defaultdict(set))
        self.named: dict[str, set[Value]] = defaultdict(set)
        """The fields of all the project's own objects, by name. It serves where the object is not known."""
        self.held: dict[ast.AST | None, set[Value]] = defaultdict(set)
        """What a library's object was given to keep, by the node that made it."""
        self.returned: dict[Scope, set[Value]] = defaultdict(set)
        self.bases: dict[ast.AST | None, set[Value]] = defaultdict(set)
        self.stores: dict[Store, ast.expr | None] = {}
        """With what each stores, where that is one expression."""
        self.arguments: dict[ast.AST, set[ast.expr]] = defaultdict(set)
        """The expressions that are passed for each parameter."""
        self.running: dict[Scope, None] = {}
        """The modules and functions that can run at all."""
        self.callees: dict[ast.AST, set[Scope]] = defaultdict(set)
        """What a call, an import or a use of a property runs before it returns."""
        self.watched: dict[ast.AST, set[Scope]] = defaultdict(set)
        """The calls that could not be followed but were seen to run, with the project's functions that they ran."""
        self.deferred: dict[Scope, set[ast.AST]] = {}
        """The functions that a library may call at any time, with the places where it was given each."""
        self.deferred_changes: set[ast.AST] = set()
        """What may run at any time: a generator expression that is kept, or a call that hands on `items.append`."""
        self.viewed: dict[ast.AST | None, set[Value]] = defaultdict(set)
        """The dicts behind a call such as `values()`."""
        self.repeated: set[Scope] = set()
        """The functions that a library may call several times in one call."""
        self._library_bases: dict[ast.AST | None, str] = {}
        self._methods: dict[ast.AST | None, dict[str, Scope]] = {}
        self._makers_within: dict[Value, set[ast.AST | None]] = {}
        self._behind: dict[Value, set[Value]] = {}
        self._definers: dict[str, list[Scope]] = defaultdict(list)

    def add(
        self, table: dict[Any, set[Value]], key: Hashable, values: Iterable[Value], most: int | None = MAX_VALUES
    ) -> None:
        """Past `most`, the objects that libraries make are no longer told apart, unless they are Keras's."""
        known = table[key]
        new = set(values) - known
        if not new:
            return
        count = len(known)
        if most is not None and count + len(new) > most:
            new = {UNKNOWN if each.kind is Kind.LIBRARY and not libraries.is_keras(each) else each for each in new}
        known |= new
        self.has_grown |= len(known) != count

    def run(self, scope: Scope) -> None:
        if scope not in self.running:
            self.running[scope] = None
            self.has_grown = True
            for name in () if scope.is_function else scope.bindings:
                self._definers[name].append(scope)

    def running_with(self, name: str) -> list[Scope]:
        """Return the modules and classes that define the name."""
        return list(self._definers.get(name, ()))

    def put(self, owner: Value, field: str, values: set[Value]) -> None:
        if self.is_vague(owner):
            self.add(self.fields[UNKNOWN], field, values)
        self.add(self.fields[owner], field, values)
        if owner.kind is Kind.INSTANCE and field != ANY_KEY:
            self.add(self.named, field, values)

    def get(self, owner: Value, field: str) -> set[Value]:
        fields = self.fields.get(owner)
        if not fields:
            return set()
        if field == ANY_KEY:
            return set().union(*fields.values())
        return fields.get(field, set()) | fields.get(ANY_KEY, set())

    def with_items(self, values: set[Value]) -> set[Value]:
        return values.union(*(self.get(each, ANY_KEY) for each in values if libraries.is_container(each)))

    def is_vague(self, value: Value) -> bool:
        """Tell whether it may really be one of the project's own objects, as an item of `model.layers` may."""
        if value.kind is not Kind.LIBRARY:
            return value.kind is Kind.UNKNOWN
        is_derived = value.is_part or value.name.endswith((".result()", "load_model()", "clone_model()"))
        return is_derived and (libraries.is_keras(value) or libraries.is_foreign(value))

    def add_bases(self, definition: ast.AST, bases: set[Value]) -> None:
        if not bases <= self.bases[definition]:
            self.add(self.bases, definition, bases, most=None)
            self._library_bases.clear()
            self._methods.clear()

    def lineage(self, definition: ast.AST | None) -> list[ast.AST | None]:
        """Return a class of the project's, and then the project's classes that it is derived from."""
        found = [definition]
        for each in found:
            found += [base.node for base in self.bases[each] if base.kind is Kind.CLASS and base.node not in found]
        return found

    def library_base(self, value: Value) -> str:
        """Return the name of the library's class that an instance is derived from, if it is."""
        if value.kind is not Kind.INSTANCE:
            return ""
        if value.node not in self._library_bases:
            bases = (base for each in self.lineage(value.node) for base in self.bases[each])
            names = sorted(base.name for base in bases if base.kind is Kind.LIBRARY)
            self._library_bases[value.node] = next((n for n in names if not libraries.PLAIN_BASES.fullmatch(n)), "")
        return self._library_bases[value.node]

    def is_own_container(self, value: Value) -> bool:
        """Tell whether it is an instance of a class that is derived from `list`, `dict` or the like."""
        bases = (base for each in self.lineage(value.node) for base in self.bases[each])
        return value.kind is Kind.INSTANCE and any(base.name in libraries.CONTAINERS for base in bases)

    def is_own_field(self, instance: Value, name: str) -> bool:
        """Tell whether the class itself has or sets the attribute, so that it is not one of a library's."""
        classes = [self.files.scopes[each] for each in self.lineage(instance.node) if each]
        return any(name in each.bindings or name in each.assigned_attributes for each in classes)

    def instance_behind(self, value: Value) -> Value:
        """Return the project's object, for the value that stands for what it inherits from a library."""
        if isinstance(value.node, ast.ClassDef) and value.kind is Kind.LIBRARY and not value.is_part:
            return Value(Kind.INSTANCE, node=value.node)
        return value

    def is_keras(self, value: Value) -> bool:
        return libraries.is_keras(value) or self.library_base(value).startswith("keras.")

    def members(self, definitions: Iterable[ast.AST | None], name: str) -> list[ast.AST]:
        """Return the bindings of a name in the first of these classes that has it."""
        scopes = (self.files.scopes[each] for each in definitions if each)
        return next((scope.bindings[name] for scope in scopes if name in scope.bindings), [])

    def methods(self, value: Value) -> dict[str, Scope]:
        """Return them by each name that their class gives them, as in `__call__ = forward`."""
        if value.node not in self._methods:
            found: dict[str, Scope] = {}
            for definition in reversed(self.lineage(value.node)):
                for node in self.files.scopes[definition].nodes if definition else ():
                    found |= self._methods_bound_by(node, found)
            self._methods[value.node] = found
        return self._methods[value.node]

    def _methods_bound_by(self, node: ast.AST, earlier: dict[str, Scope]) -> dict[str, Scope]:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return {node.name: self.files.scopes[node]}
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name) and node.value.id in earlier:
            return {each.id: earlier[node.value.id] for each in node.targets if isinstance(each, ast.Name)}
        return {}

    def member_names(self, value: Value) -> set[str]:
        """Return every name that an instance or its classes have, however it was put there."""
        classes = [each for each in self.lineage(value.node) if each]
        bound = (name for each in classes for name in self.files.scopes[each].bindings)
        stored = (name for each in classes for name in self.fields[Value(Kind.CLASS, node=each)])
        return {*self.fields[value], *bound, *stored}

    def entries(self, value: Value) -> list[Scope]:
        """Return the project's functions that a library may call if it is given this value."""
        if value.kind in (Kind.FUNCTION, Kind.METHOD) and value.node:
            return [self.files.scopes[value.node]]
        if value.kind is not Kind.INSTANCE:
            return []
        base = self.library_base(value)
        return [scope for name, scope in self.methods(value).items() if is_called_by(base, name)]

    def within(self, values: Iterable[Value], datasets: bool = True) -> Iterator[Value]:
        """Yield the values, and all that a library can reach from them."""
        found = list(values)
        seen = set(found)
        for value in found:
            if value.name.startswith(libraries.DATASET) and not datasets:
                continue
            yield value
            inner: set[Value] = set()
            if (value.kind is Kind.LIBRARY and not libraries.is_data(value)) or self.library_base(value):
                inner = self.held.get(value.node, inner)
            if value.kind is Kind.LIBRARY and isinstance(value.node, ast.ClassDef):
                inner = inner | {Value(Kind.INSTANCE, node=value.node)}
            if libraries.is_container(value):
                inner = inner | self.get(value, ANY_KEY)
            elif self.library_base(value):
                inner = inner | set(filter(self._is_tracked, self.get(value, ANY_KEY)))
            found += inner - seen
            seen |= inner

    def makers_within(self, value: Value) -> set[ast.AST | None]:
        """Return the nodes that made all that is `within` a value. Ask only once the heap is complete."""
        if value not in self._makers_within:
            self._makers_within[value] = {each.node for each in self.within([value])}
        return self._makers_within[value]

    def behind(self, value: Value) -> set[Value]:
        """Return all that a library could hand back as this value: what it holds, and their fields in turn."""
        if value not in self._behind:
            found = self._behind[value] = set()
            pending = {value}
            while pending:
                found |= pending
                inner = {each for outer in self.within(pending) for each in (outer, *self._all_fields(outer))}
                pending = inner - found
        return self._behind[value]

    def _all_fields(self, value: Value) -> set[Value]:
        classes = (self.files.scopes[each] for each in self.lineage(value.node) if isinstance(each, ast.ClassDef))
        bindings = (binding for scope in classes for each in scope.bindings.values() for binding in each)
        return self.get(value, ANY_KEY).union(*(self.values[each] for each in bindings))

    def _is_tracked(self, value: Value) -> bool:
        """Keras follows a layer's attributes to the layers in them."""
        return self.is_keras(value) or libraries.is_container(value)

    def called(self, call: ast.Call) -> list[Value]:
        """Return the library's functions that a call may be of."""
        return sorted((each for each in self.values[call.func] if each.kind is Kind.LIBRARY), key=lambda v: v.name)

    def calls_at_once(self, call: ast.AST, function: Value) -> bool:
        """Tell whether a library is done with the function that it is given by the end of the statement."""
        if function.name in libraries.LAZY:
            return not self.is_kept(call)
        return bool(libraries.CALLS_AT_ONCE.fullmatch(function.name))

    def is_kept(self, iterator: ast.AST) -> bool:
        """Tell whether an iterator may outlive its statement. It does not if it is looped over or unpacked there."""
        user = self.files.parent(iterator)
        if isinstance(user, ast.Call):
            functions = self.values[user.func]
            return any(each.kind is not Kind.LIBRARY or libraries.passes_iterator_on(each) for each in functions)
        is_unpacked = isinstance(user, ast.Assign) and isinstance(user.targets[0], ast.Tuple | ast.List)
        return not is_unpacked and not isinstance(user, ast.Starred | ast.comprehension)

    def is_unfollowed(self, call: ast.Call) -> bool:
        return any(each == UNKNOWN or each.name == GUESSED for each in self.values[call.func])

    def calls(self) -> Iterator[ast.Call]:
        """Yield every call in the code that can run."""
        return (node for scope in self.running for node in scope.nodes if isinstance(node, ast.Call))


def is_called_by(base: str, method: str) -> bool:
    """Tell whether a library may call the method of an object whose class is derived from `base`."""
    if method in _ITEM_METHODS:
        return True
    if base.startswith("keras."):
        return method in libraries.STEP_METHODS or method.startswith(("on_", "reset_state", "set_model", "build"))
    return bool(base) and not method.startswith("_")
