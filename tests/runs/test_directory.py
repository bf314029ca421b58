import json
import math

import pytest

from wean.runs.directory import METRICS, Run, append_metrics, rewind_metrics


def test_metrics_stay_json_when_a_step_is_skipped(tmp_path):
    run, file = Run(tmp_path), tmp_path / METRICS
    file.write_text('{"step": 1, "grad_norm": NaN}\n')  # As the first release wrote it.
    rewind_metrics(run, 1)
    append_metrics(run, {"step": 2, "loss": 0.5, "grad_norm": math.inf, "check": {"x": math.nan}})
    lines = file.read_text().splitlines()
    assert [json.loads(line, parse_constant=pytest.fail) for line in lines] == [
        {"step": 1, "grad_norm": None},
        {"step": 2, "loss": 0.5, "grad_norm": None, "check": {"x": None}},
    ]
