"""One pass of a row program over one tile, as a routine for the walker.

The lanes run `along` the rows, or `across` them: then a tile's columns are separate rows, side by side.
The last argument is the address of the block's state. A table's AHEAD of 0 means the tile, or sweep, below this one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from ..graph import Program, Value
from ..graph.program import schedule
from ..graph.rows import Stage
from ..graph.value import walk
from ..plan import Element
from . import storage
from .frame import Frame
from .lanes import BIT, I64, Lanes
from .loops import Bounds, count_up, fold
from .reducers import REDUCERS, Reducer, identity_words
from .routine import AHEAD
from .state import ASIDE, ASIDE_PITCH, DOUBTED
from .target import Target

Values = dict[Value, ir.Value]
Running = dict[Value, list[ir.Value]]
"""Each reduction's parts."""


class Walk(NamedTuple):
    """How a stage goes through its tiles."""

    across: bool
    sweep_depth: int | None
    """How far along rows side by side a sweep over the columns goes, if not through the whole tile."""
    registers: int
    """In a wide step."""
    even: bool
    """Whether the columns are few, and whole wide steps. Leaving out the code for edges then saves a fifth."""
    leader: int
    """The array whose cache lines the steps follow."""
    carries_aside: bool
    """Whether a value waits for later stages in the block's room. Otherwise it waits in the output."""
    fetches_ahead: tuple[int, ...]
    """The arrays that are prefetched, by the table's AHEAD."""
    fetches_next_tile: tuple[int, ...]
    """Those that pass through a buffer, and whose next tile is one stretch of memory."""


class StageBuilder:
    """What both directions share."""

    def __init__(
        self,
        program: Program,
        stages: Sequence[Stage],
        level: int,
        elements: Sequence[Element],
        walk: Walk,
        target: Target,
    ) -> None:
        frame = Frame(ir.Module(), "stage", program, elements, target)
        self.frame, self.builder, self.stage, self.walk = frame, frame.builder, stages[level], walk
        self.all_reductions = [node for stage in stages for node in stage.reductions]
        self.finished = [node for stage in stages[:level] for node in stage.reductions]
        self.state, self.columns = frame.word(frame.argument_count), frame.word(frame.argument_count + 1)
        self.pitches = [frame.word(frame.argument_count + 2 + array) for array in range(len(frame.elements))]
        self.rows = self.builder.udiv(frame.function.args[3], self.columns)
        self.next_tiles = {array: frame.word(2 * frame.argument_count + 3 + array) for array in walk.fetches_next_tile}
        self.aside, self.aside_pitch = (
            storage.load_bits(self.builder, I64, self.in_state(word)) for word in (ASIDE, ASIDE_PITCH)
        )
        along_columns = frame.field(AHEAD)
        is_given = self.builder.icmp_unsigned("!=", along_columns, I64(0))
        depth = I64(walk.sweep_depth) if walk.sweep_depth else self.rows
        self.ahead = [self.builder.select(is_given, along_columns, self.builder.mul(depth, p)) for p in self.pitches]

    def build(self) -> ir.Function:
        self.run()
        self.report_doubt()
        self.move_on_in_room()
        self.builder.ret_void()
        return self.frame.function

    def run(self) -> None:
        """Go through the tile."""
        raise NotImplementedError

    def in_state(self, word: int) -> ir.Value:
        return self.builder.add(self.state, I64(8 * word))

    def address(self, array: int, row: ir.Value, column: ir.Value) -> ir.Value:
        return self.builder.add(self.frame.address(array, column), self.builder.mul(row, self.pitches[array]))

    def reducer(self, node: Value, lanes: Lanes, state: ir.Value | None = None) -> Reducer:
        first_plane = len(identity_words(self.all_reductions[: self.all_reductions.index(node)]))
        return REDUCERS[node.op](lanes, self.state if state is None else state, first_plane)

    def report_doubt(self) -> None:
        """Each tile reports on its rows so far, so the block's last tile has the last word."""
        if (doubt := self.stage.doubt) is None:
            return
        builder, lanes = self.builder, self.frame.lanes(1)
        count, scalars = self.columns if self.walk.across else self.rows, self.frame.scalars(lanes)

        def update(row: ir.Value, so_far: list[ir.Value]) -> list[ir.Value]:
            needed = (node for node in walk([doubt]) if node in self.stage.reductions)
            values = scalars | {node: self.reducer(node, lanes).result(row) for node in needed}
            lanes.run(schedule([doubt], values), values)
            return [builder.or_(so_far[0], builder.and_(values[doubt], lanes.before(count, row)))]

        (doubted,) = fold(builder, (I64(0), count, lanes.width), [lanes.of(BIT)(None)], update)
        storage.store(builder, builder.zext(lanes.any(doubted), I64), self.in_state(DOUBTED))

    def stretches(self, head: ir.Value | None = None) -> Iterator[tuple[Lanes, Bounds, bool]]:
        """The columns in wide steps; those before `head` and at the end go a register at a time.

        Each stretch says whether it needs a mask. That is dear, so whole registers go without.
        """
        builder, wide, narrow = self.builder, self.frame.lanes(self.walk.registers), self.frame.lanes(1)
        if self.walk.even:
            yield wide, (I64(0), self.columns, wide.width), False
            return
        start = I64(0) if head is None else head
        if head is not None:
            yield narrow, (I64(0), head, narrow.width), True
        for lanes in (wide, narrow):
            stop = builder.add(start, builder.and_(builder.sub(self.columns, start), I64(-lanes.width)))
            yield lanes, (start, stop, lanes.width), False
            start = stop
        yield narrow, (start, self.columns, narrow.width), True

    @contextmanager
    def in_any_order(self, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
        """A loop over a tile's rows. It takes every second one first, if each would wait for the one before."""
        builder, stride = self.builder, self.builder.select(self._waits_for_row_before(), I64(2), I64(1))
        firsts = start, builder.add(start, stride), 1
        with count_up(builder, *firsts) as first, count_up(builder, first, stop, stride) as row:
            yield row

    def _waits_for_row_before(self) -> ir.Value:
        """A load waits for a recent masked store that reaches over it, even with lanes that are off. Not with AVX2."""
        frame, stage, in_output = self.frame, self.stage, not self.walk.carries_aside
        writes = bool(stage.outputs) or (stage.saves is not None and in_output)
        if not writes or self.walk.even or not frame.target.has("avx512f"):
            return BIT(False)
        same = (self.builder.icmp_unsigned("==", frame.words[k], frame.words[frame.outputs[0]]) for k in stage.inputs)
        return reduce(self.builder.or_, same, BIT(stage.restores is not None and in_output))

    def head(self, row: ir.Value) -> ir.Value:
        """How many columns come before the first whole cache line."""
        return self.frame.to_cache_line(self.address(self.walk.leader, row, I64(0)), self.walk.leader, self.columns)

    def row_values(self, lanes: Lanes, row: ir.Value) -> Values:
        values = self.frame.scalars(lanes) | {node: self.reducer(node, lanes).result(row) for node in self.finished}
        lanes.run(self.stage.row_steps, values)
        return values

    def carried_at(self, row: ir.Value, column: ir.Value) -> ir.Value:
        if not self.walk.carries_aside:
            return self.address(self.frame.outputs[0], row, column)
        builder, size = self.builder, self.frame.program.format.width // 8
        offset = builder.add(builder.mul(row, self.aside_pitch), builder.mul(column, I64(size)))
        return builder.add(self.aside, offset)

    def move_on_in_room(self) -> None:
        """Every stage takes the tiles in the same order, so it finds each where the last one left it."""
        if self.walk.carries_aside:
            storage.store(self.builder, self.carried_at(self.rows, I64(0)), self.in_state(ASIDE))

    def prefetch(self, lanes: Lanes, row: ir.Value, column: ir.Value) -> None:
        builder, elements = self.builder, self.frame.elements
        places = {k: builder.add(self.address(k, row, column), self.ahead[k]) for k in self.walk.fetches_ahead}
        for array, start in self.next_tiles.items():
            done = builder.add(builder.mul(column, self.rows), builder.mul(row, I64(lanes.width)))
            places[array] = builder.add(start, builder.mul(done, I64(elements[array].size)))
        for array, coming in places.items():
            storage.prefetch(builder, coming, lanes.width * elements[array].size)

    def terms(self, lanes: Lanes, known: Values, row: ir.Value, column: ir.Value, mask: ir.Value | None) -> Values:
        """Do the stage's work at one place in the tile, and give each reduction's term."""
        frame, stage, output, values = self.frame, self.stage, self.frame.outputs[0], dict(known)
        exact = Element(frame.program.format.name)
        for array in stage.inputs:
            if (node := frame.leaf("input", array)) not in values:
                values[node] = storage.load(lanes, frame.elements[array], self.address(array, row, column), mask)
        if stage.restores is not None:
            values[stage.restores] = storage.load(lanes, exact, self.carried_at(row, column), mask)
        if mask is None:
            self.prefetch(lanes, row, column)
        lanes.run(stage.steps, values)
        if stage.saves is not None:  # a room has space for whole registers, and a masked store can be slow
            bits = storage.encode(lanes, exact, values[stage.saves])
            storage.store(self.builder, bits, self.carried_at(row, column), None if self.walk.carries_aside else mask)
        for node in stage.outputs:
            bits = storage.encode(lanes, frame.elements[output], values[node])
            storage.store(self.builder, bits, self.address(output, row, column), mask)
        terms = {node: values[node.args[0]] for node in stage.reductions}
        if mask is None:
            return terms
        return {
            node: self.builder.select(mask, term, lanes.constant(REDUCERS[node.op].identity))
            for node, term in terms.items()
        }

    def accumulate(self, bounds: Bounds, running: Running, step: Callable[[ir.Value, Running], Running]) -> Running:
        def regroup(flat: Sequence[ir.Value]) -> Running:
            remaining = iter(flat)
            return {node: [next(remaining) for _ in parts] for node, parts in running.items()}

        def flatten(grouped: Running) -> list[ir.Value]:
            return [part for node in running for part in grouped[node]]

        flat = fold(self.builder, bounds, flatten(running), lambda index, so_far: flatten(step(index, regroup(so_far))))
        return regroup(flat)
