"""`npugen extract`: one scope of a model as an operator spec and a fusion spec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from npugen.graph.errors import Miss, ModelError
from npugen.graph.files import load_model
from npugen.graph.inference import Inference
from npugen.graph.lift import Family, Lifted, Piece, Unliftable, find_pieces, fold_repeats, lift
from npugen.graph.lift.names import Namer, identifier, unlike_standard
from npugen.graph.lift.pieces import piece_of
from npugen.graph.lift.record import Guess
from npugen.graph.match import trace
from npugen.graph.model import Node
from npugen.graph.passes import Pass
from npugen.graph.scopes import Scope, ScopeTree
from npugen.graph.verify import Verifier
from npugen.spec import SpecError, specs_from_text
from npugen.workflows.written import is_users, spec_pair, write_spec

# For tensors of unknown rank, the most general reading first.
_GUESSES = [Guess(rank, True) for rank in range(4)] + [Guess(rank, False) for rank in range(1, 6)]
_MOST_LISTED = 12
_COMMAND = "extract"


@dataclass(frozen=True)
class Extracted:
    name: str
    operator: Path
    fusion: Path
    nodes: int
    repeats: list[str]


def extract(
    model: Path, scope_name: str, folder: Path, name: str | None = None, part: int | None = None
) -> Extracted:
    """`part` picks one of the liftable parts, counted from 1, of a scope that has other nodes."""
    extractor = _Extractor(Inference(load_model(model)))
    scope = extractor.tree.find(scope_name)
    if not name:
        name = Namer()(identifier(scope.stem, identifier(model.stem, "model")))
        name = unlike_standard(name) if extractor.inference.graph.framework == "onnx" else name
    paths = spec_pair(folder, name)
    for path in (path for path in paths if is_users(path, _COMMAND)):
        raise ModelError(
            f"{path} has been changed, or is not from extract; choose another --name or folder"
        )
    lifted = extractor.lift_whole(scope) if part is None else extractor.lift_part(scope, part)
    repeats = {lifted: scope} | (extractor.repeats(scope) if part is None else {})
    family = fold_repeats(repeats)[0]
    # Inner nodes can be named only where their own names spell out the scope.
    is_named = all(node.name == f"{node.scope}/{node.last_name}" for node in lifted.nodes)
    is_named &= len({node.name for node in lifted.nodes}) == len(lifted.nodes)
    by_scope = scope if is_named and scope.parent and part is None else None
    doc = f"{'The' if part is None else 'A part of the'} scope {scope.path or '/'} of {model.name}."
    texts = family.operator_spec(name, doc), family.fusion_spec(name, scope=by_scope)
    try:
        specs_from_text("---\n".join(texts))
    except SpecError as fault:
        first = fault.diagnostics[0]
        raise ModelError(
            f"cannot write specs for '{name}': {first.message}; {first.help}"
        ) from None
    for path, text in zip(paths, texts, strict=True):
        write_spec(path, _COMMAND, text)
    return Extracted(name, *paths, len(lifted.nodes), [repeats[m].path for m in family.members])


class _Extractor:
    def __init__(self, inference: Inference) -> None:
        self.inference, self.tree = inference, ScopeTree(inference.graph)
        self._turn = {node: k for k, node in enumerate(inference.graph.sorted_nodes())}
        self._guess: Guess | None = None

    def lift_whole(self, scope: Scope) -> Lifted:
        nodes = self._computing_nodes(scope)
        if not nodes:
            raise ModelError(f"'{scope.path}' computes nothing from the model's inputs")
        try:
            return self._lift(self._piece(nodes))
        except Unliftable as fault:
            raise ModelError("\n".join([str(fault), *self._alternatives(nodes, fault)])) from None

    def lift_part(self, scope: Scope, number: int) -> Lifted:
        parts, _ = self._parts(self._computing_nodes(scope))
        if not 1 <= number <= len(parts):
            raise ModelError(
                f"'{scope.path}' has {len(parts)} liftable parts, and no part {number}"
            )
        return parts[number - 1]

    def repeats(self, scope: Scope) -> dict[Lifted, Scope]:
        counts, found = self.tree.op_counts, {}
        for other in self.tree.by_path.values():
            is_alike = counts[other] == counts[scope] and len(other.nodes) == len(scope.nodes)
            if is_alike and other not in scope.ancestry() and scope not in other.ancestry():
                piece = self._piece(self._computing_nodes(other))
                with suppress(Unliftable):
                    if piece.outputs:
                        found[
                            lift(self.inference, piece.nodes, piece.outputs, None, self._guess)
                        ] = other
        return found

    def _computing_nodes(self, scope: Scope) -> list[Node]:
        """Those that data flows through. Constants, variables and their upkeep are left out."""
        graph, inside = self.inference.graph, set(scope.all_nodes())
        computing: dict[Node, None] = {}
        for node in sorted(inside, key=self._turn.__getitem__):
            if self.inference.constant(node.outputs[0]) is None:
                for tensor in filter(None, (*node.inputs, *node.captures)):
                    source = graph.producers.get(tensor)
                    if source in computing or self._is_data(tensor, source in inside):
                        computing[node] = None
        needed, kept = set(self._piece(list(computing)).outputs), []
        for node in reversed(computing):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        return kept[::-1]

    def _piece(self, nodes: Sequence[Node]) -> Piece:
        """A user that only asks for a rank or a static size does not make an output."""
        graph = self.inference.graph
        users = (
            user for node in nodes for t in node.outputs for user in graph.consumers.get(t, ())
        )
        idle = [user for user in users if self.inference.constant(user.outputs[0]) is not None]
        return piece_of(graph, nodes, idle)

    def _is_data(self, tensor: str, is_inside: bool) -> bool:
        graph = self.inference.graph
        source = graph.producers.get(tensor)
        if source is not None and source.type.startswith(("Placeholder", "Var")):
            return source.type.startswith("Placeholder")
        return (
            not is_inside
            and not graph.is_literal(tensor)
            and self.inference.constant(tensor) is None
        )

    def _lift(self, piece: Piece) -> Lifted:
        """The first reading of the unknown ranks under which the formula passes the check."""
        ranks = [self.inference.type(t).shape for node in piece.nodes for t in node.inputs if t]
        faults = []
        for self._guess in _GUESSES if None in ranks else _GUESSES[:1]:
            try:
                lifted = lift(self.inference, piece.nodes, piece.outputs, None, self._guess)
                self._verify(lifted)
            except Unliftable as fault:
                faults.append(fault)
            else:
                return lifted
        raise max(faults, key=lambda fault: self._turn[fault.node])

    def _verify(self, lifted: Lifted) -> None:
        family = Family([lifted])
        try:
            specs = specs_from_text(
                f"{family.operator_spec('it', '')}---\n{family.fusion_spec('it')}"
            )
            fusing = Pass(specs.fusions["it"], specs.operators["it"], {}, {})
            region = trace(
                self.inference, set(lifted.nodes), list(lifted.inputs), list(lifted.outputs)
            )
            Verifier(self.inference).check(fusing, region, {}, {})
        except (Miss, SpecError) as fault:
            why = fault.diagnostics[0].message if isinstance(fault, SpecError) else fault
            raise Unliftable(lifted.nodes[-1], f"the formula up to it fails: {why}") from None

    def _parts(self, nodes: Sequence[Node]) -> tuple[list[Lifted], list[Unliftable]]:
        faults = [
            Unliftable(node, f"npugen has no formula for {node.type}")
            for node in nodes
            if self.inference.table.get(node.type) is None
        ]
        liftable = set(nodes) - {fault.node for fault in faults}
        done: dict[tuple[Node, ...], Lifted] = {}
        while True:
            try:
                keys = []
                for piece in find_pieces(self.inference.graph, liftable):
                    keys.append(key := tuple(piece.nodes))
                    done[key] = done.get(key) or self._lift(piece)
            except Unliftable as fault:
                faults.append(fault)
                liftable.remove(fault.node)
            else:
                return [done[key] for key in keys], faults

    def _alternatives(self, nodes: Sequence[Node], first: Unliftable) -> Iterator[str]:
        parts, faults = self._parts(nodes)
        others = [fault.node for fault in faults if fault.node is not first.node]
        if others:
            more = f" and {len(others) - 3} more" * (len(others) > 3)
            yield f"Nor can {', '.join(map(str, others[:3]))}{more}."
        yield (
            "These parts around it can be lifted:" if parts else "Nothing around it can be lifted."
        )
        numbered = sorted(enumerate(parts, 1), key=lambda pair: -len(pair[1].nodes))[:_MOST_LISTED]
        for number, lifted in sorted(numbered, key=lambda pair: pair[0]):
            types = ", ".join(dict.fromkeys(node.type for node in lifted.nodes))
            yield f"  --part {number}: {types}, up to {lifted.nodes[-1]}"
