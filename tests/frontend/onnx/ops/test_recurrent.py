import numpy as np
import pytest
from support.onnx_models import Const, check_op, random

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = np.array([2, 6, 4], np.int32)


def check_layer(op, steps=6, lengths=None, direction="forward", **attributes):
    count, rows = 1 + (direction == "bidirectional"), 5 * GATES[op]
    weights = [Const(random(count, *shape) / 2) for shape in [(rows, 7), (rows, 5), (2 * rows,)]]
    rest = [random(count, 3, 5)] + [random(count, 3, 5, seed=1), Const(random(count, 15))] * (op == "LSTM")
    options = {"direction": direction, "hidden_size": 5, "outputs": 2 + (op == "LSTM"), **attributes}
    check_op(op, random(steps, 3, 7), *weights, lengths, *rest, forms=["static", "dynamic"], **options)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("op", GATES)
def test_both_directions_over_sequences_of_different_lengths(op):
    check_layer(op, lengths=LENGTHS, direction="bidirectional")


def test_a_single_step():
    check_layer("LSTM", steps=1)


def test_gru_that_resets_after_the_product():
    check_layer("GRU", direction="reverse", linear_before_reset=1, clip=0.8)


def test_lstm_with_coupled_gates_and_other_activations():
    functions = {"activation_alpha": [0.3, 0.9], "activation_beta": [0.4, 0.7]}
    check_layer(
        "LSTM", input_forget=1, clip=0.8, activations=["HardSigmoid", "Tanh", "ScaledTanh"], **functions
    )
