import pytest
import torch

from tests.model_factories import make_model
from wean.encoding.tokens import Tokens
from wean.objectives.recorded import compute_losses, record
from wean.packing.batcher import Batcher

REPLIES = [[9, 10, 11], [12, 13]]
STUDENT_TOKENS = [Tokens([5, 6, *reply], [(2, 2 + len(reply))]) for reply in REPLIES]
VIEWS = [Tokens([20, 21, 22, 5, 6, *reply], [(5, 5 + len(reply))]) for reply in REPLIES]


def plain_pass(model, tokens):
    start, end = tokens.loss_spans[0]
    output = model(torch.tensor([tokens.ids]), output_hidden_states=True)
    return output.logits[0, start - 1 : end - 1], output.hidden_states[2][0, start - 1 : end - 1]


@pytest.mark.parametrize("packing", ["always", "never"])
def test_the_loss_is_the_divergence_from_what_the_teacher_predicted(packing, monkeypatch):
    teacher, student = make_model(seed=0, initializer_range=0.4), make_model(seed=1)

    def losses(likeliest):
        monkeypatch.setattr("wean.objectives.recorded.LIKELIEST", likeliest)
        recorded = record(teacher, Batcher(teacher, packing), STUDENT_TOKENS, VIEWS, layers=[2])
        found = Batcher(student, packing).map(
            lambda b: compute_losses(b.logits(student), b), recorded
        )
        return recorded, [loss.item() for loss in found]

    (recorded, whole), (_, lumped) = losses(10_000), losses(32)
    for n, (student_tokens, view) in enumerate(zip(STUDENT_TOKENS, VIEWS, strict=True)):
        taught_NV, states_ND = plain_pass(teacher, view)
        logs = taught_NV.log_softmax(-1), plain_pass(student, student_tokens)[0].log_softmax(-1)
        divergence = (logs[0].exp() * (logs[0] - logs[1])).sum().item()
        assert whole[n] == pytest.approx(divergence, rel=1e-4)
        assert 0.8 * divergence < lumped[n] < divergence  # Lumping can only hide differences.
        assert torch.allclose(recorded[n].states_NLD[:, 0].float(), states_ND, rtol=0.01, atol=1e-3)
