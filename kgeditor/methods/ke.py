"""KnowledgeEditor (De Cao and others, 2021): KGEditor's hypernetwork, on the backbone's own matrices."""

from torch import Tensor, nn

from kgeditor.hypernetwork.condition import Condition
from kgeditor.hypernetwork.generators import MatrixChange
from kgeditor.methods.gradients import GradientMethod
from kgflat.errors import require_range
from kgflat.models.editable import EditablePredictor


class KnowledgeEditor(GradientMethod, key="ke"):
    def __init__(self, model: EditablePredictor, layers: int = 2, condition_width: int = 128) -> None:
        """
        Args:
            layers: How many of the last layers have their FFN changed.
            condition_width: Of the vector into which the LSTM reads an edit.
        """
        super().__init__(model, layers)
        require_range(1, None, condition_width=condition_width)
        self.condition = Condition(model, condition_width)
        changes = (MatrixChange(condition_width, *shape).start_as_descent() for shape in self.shapes.values())
        self.changes = nn.ModuleList(changes)

    def directions(self, texts: list[Tensor], factors: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        condition = self.condition(texts).mean(0)
        return [
            # Each softmax spreads a weight of one over all rows, which this factor gives back.
            gradients.shape[1] * change(condition, gradients.T @ inputs)
            for change, (inputs, gradients) in zip(self.changes, factors, strict=True)
        ]
