"""The input of `berth admit`: reviews, and the objects that stand in for a cluster."""

from dataclasses import dataclass, field

from berth.admission.request import REVIEW_KIND, Request, Review, parse_review
from berth.admission.review import Surroundings, priority_class_of
from berth.config.loading import KIND as CONFIG_KIND
from berth.config.text import Document, read_documents, source_name
from berth.kube.decode.manifest import convert
from berth.kube.decode.metadata import Manifest
from berth.model.errors import InputError, located


@dataclass
class Case:
    reviews: list[Review] = field(default_factory=list)
    configs: list[Document] = field(default_factory=list)
    annotations: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)

    def surroundings(self, request: Request) -> Surroundings:
        return Surroundings(
            self.annotations.get(("Namespace", request.namespace), {}),
            self.annotations.get(("PriorityClass", priority_class_of(request)), {}),
        )


def read_case(path: str) -> Case:
    case = Case()
    for document in read_documents(path):
        kind = document.value.get("kind") if isinstance(document.value, dict) else None
        with located(document.where):
            if kind == CONFIG_KIND:
                case.configs.append(document)
            elif kind in ("Namespace", "PriorityClass"):
                metadata = convert(document.value, Manifest).metadata
                case.annotations[kind, metadata.name] = metadata.annotations
            elif kind in (REVIEW_KIND, None):
                case.reviews.append(parse_review(document.value))
            else:
                raise InputError(f"expected an {REVIEW_KIND}, not a {kind!s:.40}")
    if not case.reviews:
        raise InputError(f"{source_name(path)}: holds no {REVIEW_KIND}")
    return case
