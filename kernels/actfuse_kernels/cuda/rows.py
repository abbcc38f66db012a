"""The kernels for functions of whole rows. A team of threads takes each row through its stages.

A row that fits in its team's registers is read once. A longer one is read again for each stage, from the cache if it
is still there. If there are too few rows to fill the GPU, several blocks share each, and each stage is a launch.
"""

from collections.abc import Iterable, Iterator, Sequence

from ..graph import Program, Value
from ..graph.rows import RESTS, SUMS, Stage, carries, stages
from ..graph.value import walk
from ..plan import RowPlan
from .arithmetic import braced, formula, indent
from .geometry import SHARE, THREADS, Argument, Shape, Teams, arrays_of, choose_lanes
from .text import TAKE_SEAT, Frame, Pass, Reserve, compute, leaves, load, remembered, store, sweep, take

_REDUCTIONS = {"row_max": "Max", **dict.fromkeys(SUMS, "Sum"), **dict.fromkeys(RESTS, "Rest")}
_MOST_WORDS = 3
"""In one of those structs."""
_MOST_PARTIALS_A_MEMBER = 8


def row_passes(
    program: Program, plan: RowPlan, inputs: Sequence[Argument], output: Argument, reserve: Reserve
) -> list[Pass]:
    """`inputs` ends with the parameters."""
    order = _loop_order(plan)
    shape = tuple(plan.shape[axis] for axis in order)
    *inputs, output = (
        a._replace(strides=tuple(a.strides[axis] for axis in order)) if a.strides else a for a in (*inputs, output)
    )
    along = [place for place, axis in enumerate(order) if axis >= plan.row_start]
    lanes = choose_lanes(shape, inputs, [] if 0 in output.strides else [output])
    teams = Teams.over(shape, along, lanes)
    teams = teams.in_at_most(_MOST_PARTIALS_A_MEMBER * teams.members)
    resident = teams.reduced.size <= SHARE * teams.members

    frame = Frame.of(program.format, 0, shape, lanes, inputs, [output])
    frame = frame._replace(packs=SHARE) if resident else frame
    source = remembered(
        program, (frame, teams.fields, resident), lambda: _Kernel(program, frame, resident).source(teams)
    )
    arrays = arrays_of([*inputs, output])
    slots = tuple(argument.slot for argument in (*inputs, output))
    words = [*(array.strides[-1] for array in arrays), *teams.words(arrays, frame.index_bits)]
    if resident:
        return [Pass(source, teams.grid, slots, words)]
    if teams.parts == 1:
        return [Pass(source, teams.grid, (*slots, output.slot), [*words, 1, 0, 0])]  # its partials go unused

    *reducing, last = stages(program)
    tiles, parts = teams.grid
    each = tiles * (THREADS // teams.members) * parts * teams.kept.width * _MOST_WORDS * program.format.width // 8
    slots += (reserve(each * sum(len(stage.reductions) for stage in reducing)),)
    grids = [teams.grid] * len(reducing) + [teams.grid if last.steps else (tiles, 1)]
    return [Pass(source, grid, slots, [*words, parts, stage, each]) for stage, grid in enumerate(grids)]


def _loop_order(plan: RowPlan) -> Shape:
    """The axes that count, ending with the one that is innermost in memory."""
    kept = [axis for axis in range(plan.row_start) if plan.shape[axis] > 1]
    along = [axis for axis in range(plan.row_start, len(plan.shape)) if plan.shape[axis] > 1]
    strides = plan.strides[plan.leader]
    if kept and along and 0 < abs(strides[kept[-1]]) < abs(strides[along[-1]]):
        return (*along, *kept)
    return (*kept, *along) or (0,)


class _Kernel:
    """The text of a row kernel. Stage n has two formulas: `Row{n}` once a row, and `Element{n}` for each element."""

    def __init__(self, program: Program, frame: Frame, resident: bool) -> None:
        self.frame, self.resident = frame, resident
        self.stages = stages(program, carrying=resident)
        self.ports = dict(
            zip(leaves(program.format, program.input_count, program.parameter_count), frame.inputs, strict=True)
        )
        self.known = {node: port.name for node, port in self.ports.items() if node.op == "parameter"}
        """The parameters and the finished reductions, and their text for one kept lane."""
        self.reduction_count = 0
        self.formulas: list[str] = []

    def source(self, teams: Teams) -> str:
        body, fields, more = [*TAKE_SEAT], [*teams.fields], []
        if self.resident:
            body += load("geometry.reduced.from(home, first + k * stride)", self.frame.inputs)
            body += ["Real carried[PACKS][LANES];"] * carries(self.stages)
        else:
            body += ["const unsigned parts = geometry.parts, stage = geometry.stage;"]
            fields += ["Word parts, stage, partials_size;  // with several parts, a launch does one stage"]
            more += ["char* partials"]
        for number, stage in enumerate(self.stages):
            body += ["", *self._stage(number, stage)]
        return self.frame.source(self.formulas, fields, body, reduces=True, more=more)

    def _stage(self, number: int, stage: Stage) -> Iterator[str]:
        roots = [node.args[0] for node in stage.reductions] or list(stage.outputs)
        shared, needed = _needs(stage, roots, self.known)
        if shared:
            self.formulas.append(formula(f"Row{number}", list(self.known), shared))
            yield f"Row{number}::Out row{number}[KEPT];"
            yield f"EACH(lane, KEPT) row{number}[lane] = Row{number}::exactly({braced(self.known.values())});"
        if not stage.reductions and shared == roots:
            yield f"if (geometry.teams.member() == 0) {store(self.frame.outputs[0], 0, 'home', f'row{number}')}"
            return

        ports = {node: port for node, port in self.ports.items() if node in needed}
        values = {node: port.value for node, port in ports.items()}
        values |= {node: f"row{number}[lane % KEPT].at[{index}]" for index, node in enumerate(shared)}
        if stage.restores is not None:
            values[stage.restores] = "carried[k][lane]"
        reductions = {f"reduction{self.reduction_count + index}": node for index, node in enumerate(stage.reductions)}
        use = [take(name, index) for index, name in enumerate(reductions)] or [store(self.frame.outputs[0], 0)]
        if stage.saves is not None:
            use.append(f"EACH(lane, LANES) carried[k][lane] = out[lane].at[{len(roots)}];")
            roots.append(stage.saves)
        self.formulas.append(formula(f"Element{number}", list(values), roots, self.frame.lanes))
        work = compute(f"Element{number}", values.values(), use)
        work = work if self.resident else sweep(ports.values(), work)
        yield from self._reduce(number, reductions, work) if reductions else work

    def _reduce(self, number: int, reductions: dict[str, Value], work: list[str]) -> Iterator[str]:
        for name, node in reductions.items():
            kind = _REDUCTIONS[node.op]
            yield f"{kind} {name}[KEPT];"
            yield f"EACH(lane, KEPT) {name}[lane] = {kind}::empty();"
            if not self.resident:
                start = f"partials + {self.reduction_count} * geometry.partials_size"
                yield f"const Partials<{kind}, KEPT> {name}_partials = {{{start}, parts}};"
            self.known[node] = f"{name}[lane].result()"
            self.reduction_count += 1
        merges = [f"EACH(lane, KEPT) geometry.teams.merge({name}[lane]);" for name in reductions]
        if self.resident:
            yield from (*work, *merges)
            return
        yield f"if (parts == 1 || stage == {number}) {{"
        yield from indent(work)
        yield "} else {"
        yield from (f"  {name}_partials.collect(geometry.teams, {name});" for name in reductions)
        yield "}"
        yield from merges
        yield f"if (parts > 1 && stage == {number}) {{"
        yield from (f"  {name}_partials.leave(geometry.teams, {name});" for name in reductions)
        yield from ("  return;", "}")


def _needs(stage: Stage, roots: Sequence[Value], known: Iterable[Value]) -> tuple[list[Value], list[Value]]:
    """What this stage's elements are computed from: floats that are the same all along a row, and inputs."""
    uniform = {node for node in (*known, *(step.value for step in stage.row_steps)) if node.kind == "float"}
    reached = list(walk(roots, lambda node: () if node in uniform or node is stage.restores else node.args))
    return [n for n in reached if n in uniform and n.op != "const"], [n for n in reached if n.op == "input"]
