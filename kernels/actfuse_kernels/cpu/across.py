"""A stage whose lanes run across rows that lie side by side."""

from collections.abc import Callable
from functools import partial

from llvmlite import ir
from numba.core import cgutils

from ..graph import Step, Value
from . import storage
from .lanes import FLOATS, I64, Lanes
from .loops import count_up
from .reducers import REDUCERS, Reducer
from .stage import Running, StageBuilder, Values
from .state import PLANE

ValuesAt = Callable[[Lanes, ir.Value], Values]
TermsAt = Callable[[ir.Value], Values]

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
        is_quick = all(REDUCERS[node.op].is_quick for node in self.stage.reductions)
        stride, step = (GROUP, self.take_group) if is_quick else (1, self.take_one)
        for lanes, bounds, masked in self.stretches(self.head(first)):
            with count_up(self.builder, *bounds) as column:
                mask = lanes.before(bounds[1], column) if masked else None
                terms_at = partial(self.terms, lanes, values_at(lanes, column), column=column, mask=mask)
                if masked and self.stage.outputs:
                    with self.in_any_order(first, stop) as row:
                        terms_at(row)
                    continue
                reducers = {node: self.reducer(node, lanes) for node in self.stage.reductions}
                running = {node: reducer.enter_tile(reducer.load(column)) for node, reducer in reducers.items()}
                running = self.accumulate((first, stop, stride), running, partial(step, reducers, terms_at))
                for node, reducer in reducers.items():
                    reducer.store(reducer.leave_tile(reducer.load(column), running[node]), column)

    def take_one(self, reducers: dict[Value, Reducer], terms_at: TermsAt, row: ir.Value, running: Running) -> Running:
        return {node: reducers[node].take(running[node], term) for node, term in terms_at(row).items()}

    def take_group(
        self, reducers: dict[Value, Reducer], terms_at: TermsAt, first: ir.Value, running: Running
    ) -> Running:
        """Take the terms of GROUP places from `first` on, as one. It waits in front of the parts."""

        def step(row: ir.Value, so_far: Running) -> Running:
            after = {}
            for node, term in terms_at(row).items():
                parts, passed = reducers[node].sift(so_far[node][1:], term)
                after[node] = [reducers[node].join(so_far[node][0], passed), *parts]
            return after

        bounds = first, self.frame.lanes(1).call("smin", self.builder.add(first, I64(GROUP)), self.rows), 1
        start = {node: [each.lanes.constant(each.identity), *running[node]] for node, each in reducers.items()}
        ends = self.accumulate(bounds, start, step)
        return {node: reducers[node].add(parts, joined) for node, (joined, *parts) in ends.items()}
