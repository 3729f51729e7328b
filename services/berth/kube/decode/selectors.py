"""Label selectors and node selectors."""

from berth.kube.decode.manifest import Closed
from berth.model.selectors import NodeTerm, Requirement, Selector


class Expression(Closed):
    key: str = ""
    operator: str = ""
    values: list[str] = []

    def decoded(self) -> Requirement:
        return Requirement(self.key, self.operator, tuple(self.values))

    def is_label_test(self) -> bool:
        return self.operator in (("In", "NotIn") if self.values else ("Exists", "DoesNotExist"))


class LabelSelector(Closed):
    match_labels: dict[str, str] = {}
    match_expressions: list[Expression] = []


class NodeSelectorTerm(Closed):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []

    def decoded(self) -> NodeTerm:
        return NodeTerm(
            tuple(expression.decoded() for expression in self.match_expressions),
            tuple(expression.decoded() for expression in self.match_fields),
        )


class NodeSelector(Closed):
    node_selector_terms: list[NodeSelectorTerm] = []


def decode_selector(selector: LabelSelector | None, *more: Requirement) -> Selector | None:
    """A null selector stays null, whatever is added to it."""
    if selector is None:
        return None
    equalities = [Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items())]
    expressions = [expression.decoded() for expression in selector.match_expressions]
    return Selector(tuple(dict.fromkeys([*equalities, *expressions, *more])))


def decode_node_selector(selector: NodeSelector | None) -> tuple[NodeTerm, ...] | None:
    return None if selector is None else tuple(term.decoded() for term in selector.node_selector_terms)


def is_malformed(selector: LabelSelector | None) -> bool:
    return selector is not None and not all(test.is_label_test() for test in selector.match_expressions)
