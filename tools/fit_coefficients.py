"""Fit the elementary functions' polynomials, and write them to `elementary/coefficients.py`.

Run `python -m tools.fit_coefficients`. Each fit is a weighted least-squares one, reweighted towards minimax
(Lawson's method). The coefficients are rounded one at a time, lowest degree first, and the rest are refitted.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from pathlib import Path

import mpmath as mp

from actfuse_kernels.elementary.constants import CUBIC_RATE, GAUSSIAN_RATE, TAIL_END, TAIL_SLOPE
from actfuse_kernels.graph import FLOAT32, FLOAT64, Format

TARGET = Path(__file__).parents[1] / "kernels/actfuse_kernels/elementary/coefficients.py"
DIGITS = 100
FORMATS = (FLOAT32, FLOAT64)
REDUCED = 0.34675
"""ln 2 / 2, with a margin for the rounding in a reduction."""
Curve = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """P(t)/Q(t) ≈ exact(t), where a ratio's P and Q both have the leading coefficient 1.

    Tuples have an entry for each format.
    """

    name: str
    meaning: str
    exact: Callable[[mp.mpf, Format], mp.mpf]
    weight: Curve
    """Turns an error in the fit into the relative error that it causes."""
    intervals: tuple[tuple[float, float], tuple[float, float]]
    terms: tuple[int, int]
    divisor_degrees: tuple[int, int] = (0, 0)

    def nodes(self, format: Format, count: int) -> list[mp.mpf]:
        """Chebyshev nodes, without the ends or, for an even count, the middle. A ratio's crowd to the left."""
        index = FORMATS.index(format)
        low, high = self.intervals[index]
        unit = [(1 + mp.cospi(mp.mpf(2 * k + 1) / (2 * count))) / 2 for k in range(count)]
        return [low + (high - low) * (u / (5 - 4 * u) if self.divisor_degrees[index] else u) for u in unit]

    def error(self, format: Format, numerator: Sequence[float], divisor: Sequence[float], count: int = 1000) -> float:
        with mp.workdps(DIGITS):
            return float(max(self._errors(format, self.nodes(format, count), numerator, divisor)))

    def _errors(
        self, format: Format, nodes: list[mp.mpf], numerator: Sequence[float], divisor: Sequence[float]
    ) -> list[mp.mpf]:
        return [abs((_at(numerator, t) / _at(divisor, t) - self.exact(t, format)) * self.weight(t)) for t in nodes]

    def solve(self, format: Format, rounds: int = 25) -> tuple[list[float], list[float]]:
        """P and Q. The linear problem is P − exact·Q ≈ 0, divided by the last round's Q."""
        terms, degree = self.terms[FORMATS.index(format)], self.divisor_degrees[FORMATS.index(format)]
        with mp.workdps(DIGITS):
            nodes = self.nodes(format, 8 * (terms + degree) + 40)
            exact = [self.exact(t, format) for t in nodes]
            free = terms - bool(degree)
            rows = [
                [*(t**k for k in range(free)), *(-f * t**k for k in range(degree))][::-1]
                for t, f in zip(nodes, exact, strict=True)
            ]
            targets = [f * t**degree - (t**free if degree else 0) for t, f in zip(nodes, exact, strict=True)]
            emphasis, divisor = [mp.mpf(1)] * len(nodes), [1.0]
            for turn in range(rounds):
                keep = (lambda value: value) if turn < rounds - 1 else lambda value: format.round(Fraction(str(value)))
                weights = [e * (self.weight(t) / _at(divisor, t)) ** 2 for e, t in zip(emphasis, nodes, strict=True)]
                solution = _least_squares(rows, targets, weights, keep)[::-1]
                numerator, divisor = solution[:free] + [1.0] * (terms - free), [*solution[free:], 1.0]
                errors = self._errors(format, nodes, numerator, divisor)
                if turn >= 3:  # by now Q has settled
                    largest = max(errors)
                    emphasis = [old * (error / largest + 0.01) for old, error in zip(emphasis, errors, strict=True)]
        return numerator, divisor


def _at(coefficients: Sequence[float], t: mp.mpf) -> mp.mpf:
    return reduce(lambda total, coefficient: total * t + coefficient, reversed(coefficients), mp.mpf(0))


def _least_squares(
    rows: list[list[mp.mpf]], targets: list[mp.mpf], emphasis: list[mp.mpf], keep: Curve
) -> list[mp.mpf]:
    """Back substitution fixes the last unknown first, so passing each through `keep` refits those before it."""
    columns = list(zip(*rows, strict=True))
    stressed = [[value * weight for value, weight in zip(column, emphasis, strict=True)] for column in columns]
    system = [[*(mp.fdot(left, right) for right in columns), mp.fdot(left, targets)] for left in stressed]
    for pivot, top in enumerate(system):
        for row in system[pivot + 1 :]:
            factor = row[pivot] / top[pivot]
            row[:] = [value - factor * above for value, above in zip(row, top, strict=True)]
    solution: list[mp.mpf] = []
    for pivot, row in reversed(list(enumerate(system))):
        solution.insert(0, keep((row[-1] - mp.fdot(row[pivot + 1 : -1], solution)) / row[pivot]))
    return solution


@cache
def _tail_divisor(t: mp.mpf, rate: Fraction = Fraction(-1, 2)) -> mp.mpf:
    return mp.exp(t * t * rate.numerator / rate.denominator) / mp.ncdf(-t) / 2


def _tail_bend(t: mp.mpf, format: Format) -> mp.mpf:
    return format.round(TAIL_SLOPE[format.name]) - (_tail_divisor(t, GAUSSIAN_RATE[format.name]) - 1) / t


def _shrink(t: mp.mpf) -> mp.mpf:
    return (mp.sqrt(t) - mp.tanh(mp.sqrt(t))) / mp.sqrt(t)


def _growth(name: str, spelling: str, rates: Mapping[str, Fraction]) -> Fit:
    roughly = float(rates["float64"])
    reach = round(REDUCED / abs(roughly), 4)
    return Fit(
        name,
        f"e^(k·t) = 1 + t·P(t), with k = {spelling}",
        exact=lambda t, format: mp.expm1(t * rates[format.name].numerator / rates[format.name].denominator) / t,
        weight=lambda t: abs(t) * mp.exp(-t * roughly),
        intervals=((-reach, reach),) * 2,
        terms=(6, 11),
    )


FITS = (
    Fit(
        "EXPM1",
        "e^t − 1 = t + t²·P(t)",
        exact=lambda t, _: (mp.expm1(t) - t) / t**2,
        weight=lambda t: abs(t**2 / mp.expm1(t)),
        intervals=((-0.3467, 0.3467),) * 2,
        terms=(5, 11),
    ),
    Fit(
        "ATANH",
        "2·atanh(s) = 2s + s·t·P(t), with t = s²",
        exact=lambda t, _: (2 * mp.atanh(mp.sqrt(t)) / mp.sqrt(t) - 2) / t,
        weight=lambda t: t / 2,
        intervals=((0.0, 0.1112),) * 2,
        terms=(4, 10),
    ),
    Fit(
        "COTH",
        "r·coth(r) = 1 + t·P(t), with t = r²",
        exact=lambda t, _: (mp.sqrt(t) * mp.coth(mp.sqrt(t)) - 1) / t,
        weight=lambda t: t,
        intervals=((0.0, 0.0658), (0.0, 0.0975)),
        terms=(2, 6),
    ),
    Fit(
        "HALF_COTH",
        "r·coth(r/2) = 2 + t·P(t), with t = r²",
        exact=lambda t, _: (mp.sqrt(t) * mp.coth(mp.sqrt(t) / 2) - 2) / t,
        weight=lambda t: t * mp.sqrt(t) / 2,
        intervals=((0.0, round(REDUCED**2, 4)),) * 2,
        terms=(2, 5),
    ),
    Fit(
        "TANH_SHRINK",
        "x − tanh(x) = x·t/(3 + t·P(t)), with t = x²",
        exact=lambda t, _: 1 / _shrink(t) - 3 / t,
        weight=_shrink,
        intervals=((0.0, 1.0),) * 2,
        terms=(4, 8),
    ),
    Fit(
        "NORMAL_TAIL",
        "½·e^(GAUSSIAN_RATE·t²)/Φ(−t) = 1 + t·(TAIL_SLOPE − P(t)/Q(t))",
        exact=_tail_bend,
        weight=lambda t: t / _tail_divisor(t),
        intervals=((0.0, TAIL_END["float32"]), (0.0, TAIL_END["float64"])),
        terms=(4, 10),
        divisor_degrees=(4, 10),
    ),
    _growth("HALF_DECAY", "−1/2", {format.name: Fraction(-1, 2) for format in FORMATS}),
    _growth("CUBIC_GROWTH", "CUBIC_RATE", CUBIC_RATE),
)


def render() -> str:
    lines = [
        '"""Fitted polynomials, lowest degree first. Generated by tools/fit_coefficients.py: do not edit."""',
        "",
        "_hex = float.fromhex",
    ]
    errors = []
    for fit in FITS:
        solutions = [fit.solve(format) for format in FORMATS]
        lines += ["", f"# {fit.meaning}"]
        for part, name in enumerate([fit.name, f"{fit.name}_DIVISOR"][: 1 + any(fit.divisor_degrees)]):
            lines.append(f"{name} = {{")
            for format, (low, high), solution in zip(FORMATS, fit.intervals, solutions, strict=True):
                lines.append(f'    "{format.name}": (  # {low:g} ≤ t ≤ {high:g}')
                lines += [*(f'        _hex("{_short_hex(value)}"),' for value in solution[part]), "    ),"]
            lines.append("}")
        stated = [
            f'"{format.name}": {fit.error(format, *solution) * 1.06:.1e}'
            for format, solution in zip(FORMATS, solutions, strict=True)
        ]
        errors.append(f'    "{fit.name}": {{{", ".join(stated)}}},')
    return "\n".join(
        [
            *lines,
            "",
            "# The largest relative error that each causes, in exact arithmetic.",
            "ERRORS = {",
            *errors,
            "}",
            "",
        ]
    )


def _short_hex(value: float) -> str:
    digits, exponent = value.hex().split("p")
    return f"{digits.rstrip('0')}p{exponent}"


if __name__ == "__main__":
    TARGET.write_text(render(), encoding="utf-8")
