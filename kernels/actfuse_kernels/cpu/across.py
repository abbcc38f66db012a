"""A stage whose lanes run across rows that lie side by side."""

from collections.abc import Callable
from functools import partial

from llvmlite import ir
from numba.core import cgutils

from ..graph import Step, Value
from . import storage
from .lanes import FLOATS, I64, Lanes
from .loops import count_up, fold
from .stage import StageBuilder, Values
from .state import PLANE

ValuesAt = Callable[[Lanes, ir.Value], Values]

GROUP = 4
"""How many terms are added in the compute type before they join a quick sum."""


class Across(StageBuilder):
    def run(self) -> None:
        if (depth := self.walk.sweep_depth) is None:
            self.sweep(I64(0), self.rows, self.row_values)
            return
        # On Zen 3, tables in a stage with sums can make a large call take half as long again.
        builder, values_at = self.builder, self.tabulate_row_values() if self.stage.outputs else self.row_values
        with count_up(builder, I64(0), self.rows, depth) as first:
            self.sweep(first, self.frame.lanes(1).call("smin", builder.add(first, I64(depth)), self.rows), values_at)

    def tabulate_row_values(self) -> ValuesAt:
        """Like `row_values`, but computed once for all the sweeps."""
        builder, number = self.builder, FLOATS[self.frame.program.format.width]
        tables = {
            node: builder.ptrtoint(cgutils.alloca_once(builder, number, PLANE), I64)
            for node in self.stage.row_results
            if node.args
        }

        def place(node: Value, column: ir.Value) -> ir.Value:
            return builder.add(tables[node], builder.mul(column, I64(node.format.width // 8)))

        def values_at(lanes: Lanes, column: ir.Value) -> Values:
            values = {node: storage.load_bits(builder, lanes.floats, place(node, column)) for node in tables}
            values |= self.frame.scalars(lanes)
            lanes.run(map(Step, self.stage.row_results), values)
            return values

        for lanes, bounds, _ in self.stretches():
            with count_up(builder, *bounds) as column:
                computed = self.row_values(lanes, column)
                for node in tables:
                    storage.store(builder, computed[node], place(node, column))
        return values_at

    def sweep(self, first: ir.Value, stop: ir.Value, values_at: ValuesAt) -> None:
        """Take every row from place `first` to `stop`."""
        is_quick = all(node.op != "row_sum" for node in self.stage.reductions)
        for lanes, bounds, masked in self.stretches(self.head(first)):
            with count_up(self.builder, *bounds) as column:
                mask = lanes.before(bounds[1], column) if masked else None
                terms_at = partial(self.terms, lanes, values_at(lanes, column), column=column, mask=mask)
                reducers = {node: self.reducer(node, lanes) for node in self.stage.reductions}
                running = {node: reducer.enter_tile(reducer.load(column)) for node, reducer in reducers.items()}
                stride, step = (GROUP, partial(self.group, lanes, terms_at)) if is_quick else (1, terms_at)
                running = self.accumulate(lanes, (first, stop, stride), running, step)
                for node, reducer in reducers.items():
                    reducer.store(reducer.leave_tile(reducer.load(column), running[node]), column)

    def group(self, lanes: Lanes, terms_at: Callable[[ir.Value], Values], first: ir.Value) -> Values:
        """The terms of GROUP places from `first` on, as one."""
        reducers = [self.reducer(node, lanes) for node in self.stage.reductions]

        def update(row: ir.Value, joined: list[ir.Value]) -> list[ir.Value]:
            return [r.join(a, b) for r, a, b in zip(reducers, joined, terms_at(row).values(), strict=True)]

        bounds = first, lanes.call("smin", self.builder.add(first, I64(GROUP)), self.rows), 1
        joined = fold(self.builder, bounds, [lanes.constant(reducer.identity) for reducer in reducers], update)
        return dict(zip(self.stage.reductions, joined, strict=True))
