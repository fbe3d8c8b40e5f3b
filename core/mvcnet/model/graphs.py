"""A model's ONNX graphs, and the names of the tensors that flow between them."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, Field

ENSEMBLE = "mvcnet"
FUSED = "mvcnet_fused"
DIAMETER = "diameter_mm"
LESION_SCORE = "lesion_score"
OUTLINER = "outliner"
FIELD, SHARES, VALUE_SCORE = "field_hu", "shares", "value_score"

Shapes = dict[str, tuple[int, ...]]


class Graph(BaseModel):
    """One ONNX model of a repository. A tensor has the same name wherever it appears."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(pattern=r"^\w+$")
    inputs: Shapes = Field(description="Each tensor's shape after the batch axis")
    outputs: Shapes
    call: str = Field(default=ENSEMBLE, description="The graphs of one call run together")


def joined(graphs: Sequence[Graph], name: str) -> Graph:
    """Several graphs as one: what an ensemble or a fused model takes and gives."""
    outputs = {key: shape for graph in graphs for key, shape in graph.outputs.items()}
    inputs = {key: shape for graph in graphs for key, shape in graph.inputs.items()}
    from_outside = {key: shape for key, shape in inputs.items() if key not in outputs}
    return Graph(name=name, inputs=from_outside, outputs=outputs, call=graphs[0].call)


def in_rounds(graphs: Sequence[Graph]) -> list[list[Graph]]:
    """Group graphs, listed in the order in which they run, so that a group can run side by side."""
    rounds: list[list[Graph]] = [[]]
    for graph in graphs:
        if any(graph.inputs.keys() & other.outputs.keys() for other in rounds[-1]):
            rounds.append([])
        rounds[-1].append(graph)
    return rounds
