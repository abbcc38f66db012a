"""A stage whose lanes run along the rows."""

from functools import partial

from llvmlite import ir
from numba.core import cgutils

from ..graph import Step
from ..graph.rows import SUMS
from .lanes import I64, Lanes
from .loops import count_up
from .stage import Running, StageBuilder, Values


class Along(StageBuilder):
    def run(self) -> None:
        """Rows may be short, so what is done once a row is done for a vector of rows at a time."""
        builder, register = self.builder, self.frame.lanes(1)
        reducers = {node: self.reducer(node, register) for node in self.stage.reductions}
        partials = {
            node: [cgutils.alloca_once(builder, part.type, register.width) for part in reducer.start()]
            for node, reducer in reducers.items()
        }
        read = {*self.stage.row_results, *(self.frame.leaf("input", array) for array in self.stage.inputs)}
        with count_up(builder, I64(0), self.rows, register.width) as first:
            # Taking a lane goes through memory, and LLVM keeps that store even if the lane is never used.
            vectors = {node: vector for node, vector in self.row_values(register, first).items() if node in read}
            count = register.call("smin", builder.sub(self.rows, first), I64(register.width))
            with self.in_any_order(I64(0), count) as lane:
                row_values = {node: builder.extract_element(vector, lane) for node, vector in vectors.items()}
                for node, parts in self.run_row(builder.add(first, lane), row_values).items():
                    for part, slots in zip(parts, partials[node], strict=True):
                        builder.store(part, builder.gep(slots, [lane]))
            for node, reducer in reducers.items():
                by_row = [
                    [builder.load(builder.gep(slots, [I64(lane)])) for slots in partials[node]]
                    for lane in range(register.width)
                ]
                reducer.store(reducer.merge(reducer.load(first), reducer.across(by_row)), first)

    def run_row(self, row: ir.Value, row_values: Values) -> Running:
        """Each reduction's running value, a register wide."""
        register = self.frame.lanes(1)
        reducers = {node: self.reducer(node, register) for node in self.stage.reductions}

        def step(lanes: Lanes, known: Values, stop: ir.Value | None, column: ir.Value, running: Running) -> Running:
            terms = self.terms(lanes, known, row, column, None if stop is None else lanes.before(stop, column))
            return {node: reducers[node].take(running[node], term) for node, term in terms.items()}

        # The order of a sum must not depend on where the row lies.
        sums = any(node.op in SUMS for node in self.stage.reductions)
        running = {node: reducer.enter_tile(reducer.start()) for node, reducer in reducers.items()}
        for lanes, bounds, masked in self.stretches(None if sums else self.head(row)):
            known = {node: lanes.splat(value) for node, value in row_values.items() if node.op != "const"}
            lanes.run((Step(node) for node in row_values if node.op == "const"), known)
            running = self.accumulate(bounds, running, partial(step, lanes, known, bounds[1] if masked else None))
        return {node: reducer.leave_tile(reducer.start(), running[node]) for node, reducer in reducers.items()}
