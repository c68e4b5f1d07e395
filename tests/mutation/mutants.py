"""The mutants of core that cosmic-ray can make."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator, operator_names

ROOT = Path(__file__).parents[2]
CORE = Path("operator/dispatch_operator/core")
# cosmic-ray replaces each arithmetic operator with eleven others. Nearly all of those raise TypeError the first time
# that they run, which would flatter the tests, so only the likely slips are kept. `is` for `==` is left out as well.
_LEFT_OUT = re.compile(
    r"ReplaceBinaryOperator_(?!(Add_Sub|Sub_Add|Mul_Div|Div_Mul|FloorDiv_Mul|Mod_FloorDiv|Pow_Mul)$)"
    r"|ReplaceComparisonOperator_(Eq|NotEq|Lt|LtE|Gt|GtE)_Is"
)


@dataclass(frozen=True)
class Mutant:
    path: Path
    """Relative to core."""
    line: int
    operator: str
    occurrence: int

    @property
    def folder(self):
        """The folder of core that it is in, or empty text at the top."""
        return self.path.parts[0] if len(self.path.parts) > 1 else ""

    def __str__(self):
        return f"{self.path}:{self.line} {self.operator.removeprefix('core/')}"

    def apply(self, root):
        """Edits the file in a copy of the checkout, and returns the lines that differ."""
        file = root / CORE / self.path
        before = file.read_text()
        file.write_text(after := mutate_code(before, get_operator(self.operator)(), self.occurrence))
        lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0))[3:]
        return [f"{line[0]} {line[1:].strip()}" for line in lines]


def all_mutants():
    names = [
        name for name in sorted(operator_names()) if not (_LEFT_OUT.search(name) or get_operator(name).arguments())
    ]
    for file in sorted((ROOT / CORE).rglob("*.py")):
        nodes = list(ast_nodes(get_ast(file.read_text())))
        for name in names:
            operator = get_operator(name)()
            starts = (start for node in nodes for start, _ in operator.mutation_positions(node))
            for occurrence, (line, _) in enumerate(starts):
                yield Mutant(file.relative_to(ROOT / CORE), line, name, occurrence)
