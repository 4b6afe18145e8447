"""The model's time: by op, by layer, and along one step's critical path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widgets import Input, Static

from tfscope.render.devices import limit_of, ranked_ops
from tfscope.report.findings import Where
from tfscope.report.machine import Layer, Op
from tfscope.report.text import duration, flops, scoped, tail
from tfscope.tui.choices import Reveal
from tfscope.tui.paint import meter, paragraphs, percent, plain, swatch
from tfscope.tui.views.base import View, untraced
from tfscope.tui.widgets.excerpt import Excerpt
from tfscope.tui.widgets.prose import Prose
from tfscope.tui.widgets.table import Column, Table
from tfscope.tui.widgets.tree import Branch, flattened

if TYPE_CHECKING:
    from tfscope.analyzers.drilldown import Node
    from tfscope.tui.study import Study

MODES, MAX_NEIGHBOURS = ("Ops", "Layers", "Critical path"), 4
EMPTY = (
    "",
    "These ops name no layer: they ran eagerly, or XLA fused them.",
    "This needs a trace of a whole step. `tfscope run` takes one.",
)


def _total_s(layer: Layer) -> float:
    return layer.forward_s + layer.backward_s + layer.optimizer_s


def _layer_tree(layers: Sequence[Layer]) -> list[Branch[Layer]]:
    """A scope's times include those of the layers in it."""
    totals: dict[str, Layer] = {}
    for layer in layers:
        scopes = layer.name.split("/")
        for name in ("/".join(scopes[:depth]) for depth in range(1, len(scopes) + 1)):
            was = totals.get(name, Layer(name, 0.0, 0.0, 0.0))
            forward_s, backward_s = was.forward_s + layer.forward_s, was.backward_s + layer.backward_s
            totals[name] = Layer(name, forward_s, backward_s, was.optimizer_s + layer.optimizer_s)
    inside: dict[str | None, list[Layer]] = defaultdict(list)
    for layer in sorted(totals.values(), key=_total_s, reverse=True):
        inside[layer.name.rpartition("/")[0] if "/" in layer.name else None].append(layer)
    return flattened(inside[None], lambda layer: inside[layer.name])


def _time(seconds: float) -> str:
    return duration(seconds) if seconds else ""


class Ops(View):
    TITLE, HELP, FIRST = "Ops", "Ops, layers and the critical path", ".mode"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "mode", "Switch", tooltip="Go from ops to layers to the critical path"),
        Binding("slash", "search", "Search"),
        Binding("s", "sort", "Sort"),
        Binding("escape", "end_search", "Clear search"),
    ]
    _mode = 0
    _all_s = _most_s = _layers_s = 1.0

    def compose(self) -> ComposeResult:
        self._modes, self._detail = Static(id="modes"), Prose("Details", "op")
        self._search = Input(placeholder="Part of a name, type or device", id="search", compact=True)
        self._ops = Table[Op](
            "Ops, over all traces",
            Column("self", lambda op, _: duration(op.self_s), 8, right=True, order=lambda op: op.self_s),
            Column("share", lambda op, _: percent(op.self_s, self._all_s), 5, right=True),
            Column("op", lambda op, width: scoped(op.name, width), order=lambda op: op.name, least=28),
            Column("type", lambda op, width: tail(op.type, width), 20, order=lambda op: op.type),
            Column("count", lambda op, _: f"{op.count:,}", 7, right=True, order=lambda op: op.count),
            Column("device", lambda op, _: op.device, 7, optional=True, order=lambda op: op.device),
            Column("category", lambda op, _: swatch(op.category), 15, optional=True),
            Column("", lambda op, width: meter(op.self_s / self._most_s, width, op.category), 16, optional=True),
            id="op-table",
            key=lambda op: (op.name, op.type, op.device),
        )
        self._layers = Table[Branch[Layer]](
            "Compute by layer, over all traces",
            Column("layer", lambda row, _: row.guide + row.item.name.rpartition("/")[2]),
            Column("", lambda row, width: meter(_total_s(row.item) / self._layers_s, width, "compute"), 10),
            Column("share", lambda row, _: percent(_total_s(row.item), self._layers_s), 5, right=True),
            Column("forward", lambda row, _: _time(row.item.forward_s), 9, right=True),
            Column("backward", lambda row, _: _time(row.item.backward_s), 9, right=True),
            Column("optimizer", lambda row, _: _time(row.item.optimizer_s), 9, right=True),
            id="layer-table",
        )
        self._path = Table[tuple[int, "Node"]](
            "The longest chain of dependent work in a typical step",
            Column("starts", lambda row, _: duration(row[1].start_s), 8, right=True, order=lambda row: -row[0]),
            Column("takes", lambda row, _: duration(row[1].seconds), 9, right=True, order=lambda row: row[1].seconds),
            Column("category", lambda row, _: swatch(row[1].category), 15),
            Column("node", lambda row, width: scoped(row[1].name, width)),
            id="path-table",
        )
        self._tables: tuple[Table[Any], ...] = (self._ops, self._layers, self._path)
        self._ops.add_class("mode")
        self._source = Excerpt()
        below = Container(self._detail, self._source, id="about-op", classes="beside")
        yield from (self._modes, self._search, *self._tables, below)

    def missing(self, study: Study) -> str | None:
        return None if study.detail.ops else untraced(study) or "No op ran while the job was traced."

    def show(self) -> None:
        structure, wanted = self.study.detail, self._search.value.lower()
        names = (Text(f" {name} ", "bold reverse" if i == self._mode else "dim") for i, name in enumerate(MODES))
        self._modes.update(Text(" ").join(names))
        self._tables[self._mode].empty = "Nothing matches. Esc clears the search." if wanted else EMPTY[self._mode]
        if self._mode == 0:
            self._all_s = sum(op.self_s for op in structure.ops) or 1.0
            self._most_s = max(op.self_s for op in structure.ops) or 1.0
            ops = ranked_ops(structure.ops)
            self._ops.set_rows([op for op in ops if wanted in f"{op.name}:{op.type} {op.device}".lower()])
        elif self._mode == 1:
            self._layers_s = sum(map(_total_s, structure.layers)) or 1.0
            self._layers.set_rows([row for row in _layer_tree(structure.layers) if wanted in row.item.name.lower()])
        else:
            path = [(index, graph.nodes[index]) for index in graph.critical] if (graph := structure.graph) else []
            self._path.set_rows([row for row in path if wanted in row[1].name.lower()])
        self.on_table_moved()

    def reveal(self, where: Where) -> None:
        if where.op:
            self._search.value = ""
            self.action_mode(0)
            self._ops.go_to(lambda op: where.op in (f"{op.name}:{op.type}", op.type, op.name))
            self.on_table_moved()

    def on_table_moved(self) -> None:
        item = (self._ops.row, None, self._path.row and self._path.row[1])[self._mode]
        self._source.show(Where(item.file, item.line) if item else Where(), self.study.sources)
        title, *rest = list((self._op_facts, self._layer_facts, self._node_facts)[self._mode]()) or [""]
        self._detail.update(paragraphs([plain(title, "bold"), *rest]))

    def _op_facts(self) -> Iterator[str]:
        if op := self._ops.row:
            yield f"{op.name}:{op.type}"
            made = f" Made at {Where(op.file, op.line).place}; press Enter to see it." if op.file else ""
            yield f"{duration(op.self_s / max(op.count, 1))} a run on {op.device}, counted as {op.category}.{made}"
            rate = f"It reaches {flops(op.flops_per_s)}/s. " if op.flops_per_s else ""
            limit = limit_of(op)
            yield rate + (f"It is limited by {limit}." if limit else "")
            yield f"XLA fused these into it: {', '.join(op.members)}" if op.members else ""

    def _layer_facts(self) -> Iterator[str]:
        if row := self._layers.row:
            yield row.item.name
            yield f"{duration(_total_s(row.item))} of compute in the traces. Press Enter for its ops."

    def _node_facts(self) -> Iterator[str]:
        if (graph := self.study.detail.graph) and (row := self._path.row):
            yield row[1].name
            for title, side in (("Waits for", 1), ("Holds up", 0)):
                others = graph.edges[graph.edges[:, side] == row[0], 1 - side].tolist()
                nodes = sorted((graph.nodes[index] for index in others), key=lambda node: -node.seconds)
                named = [f"{scoped(node.name, 40)} ({duration(node.seconds)})" for node in nodes[:MAX_NEIGHBOURS]]
                more = f" and {len(nodes) - len(named)} more" if len(nodes) > len(named) else ""
                yield f"{title}: {', '.join(named) or 'nothing'}{more}"

    def on_table_selected(self, event: Table.Selected) -> None:
        if event.table is self._layers and self._layers.row:
            self._search.display, self._search.value = True, self._layers.row.item.name
            self.action_mode(0)
        elif (item := self._path.row[1] if self._mode and self._path.row else self._ops.row) and item.file:
            self.post_message(Reveal("host", Where(item.file, item.line)))
        else:
            self.notify("No line of your code is known for this.")

    def on_input_changed(self) -> None:
        if self.display:
            self.show()

    def on_input_submitted(self) -> None:
        self._tables[self._mode].focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return {"end_search": self._search.display, "sort": self._mode != 1}.get(action, True)

    def action_mode(self, mode: int | None = None) -> None:
        self._mode = (self._mode + 1) % len(MODES) if mode is None else mode
        for index, table in enumerate(self._tables):
            table.set_class(index == self._mode, "mode")
        self._tables[self._mode].focus()
        self.show()

    def action_search(self) -> None:
        self._search.display = True
        self._search.focus()

    def action_end_search(self) -> None:
        self._tables[self._mode].focus()
        self._search.display, self._search.value = False, ""
        self.refresh_bindings()

    def action_sort(self) -> None:
        self._tables[self._mode].sort()
