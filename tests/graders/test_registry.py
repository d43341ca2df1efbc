from ci_evals.graders.registry import graders_of
from ci_evals.model.cell import Cell
from ci_evals.model.checks import CHECK_KINDS
from ci_evals.model.eval import Eval, Step
from ci_evals.model.variant import Limits, Variant


def test_every_kind_of_check_has_one_grader():
    def graders(kind):
        eval = Eval(name="e", folder="e", steps=(Step("", (kind.model_construct(),)),))
        return len(graders_of(Cell(Variant("v", "v", (), "noop", Limits(1)), eval)))

    assert {key: graders(kind) for key, kind in CHECK_KINDS.items()} == dict.fromkeys(
        CHECK_KINDS, 1
    )
