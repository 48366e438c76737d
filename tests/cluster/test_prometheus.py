"""The alert on drift, as Prometheus' own promtool evaluates it."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.cluster.servers import output_of

MANIFEST = Path(__file__).parents[2] / "k8s/prometheus/drift.yaml"


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus' promtool")
def test_a_lasting_drift_alerts_and_names_what_moved_and_a_brief_one_does_not(tmp_path):
    rules = list(yaml.safe_load_all(MANIFEST.read_text()))[-1]["spec"]
    series = {
        'cropline_drifted{instance="fogged"}': "0x20 1x40",
        'cropline_drifted{instance="brief"}': "0x20 1x4 0x35",
        'cropline_drift_moved{instance="fogged",signal="sharpness"}': "0x20 1x40",
        'cropline_drift_moved{instance="fogged",signal="failed"}': "0x20 1x40",
        'cropline_drift_moved{instance="fogged",signal="size"}': "0x60",
        'cropline_drift_moved{instance="brief",signal="brightness"}': "1x60",
    }
    series['cropline_drift_moved{instance="bad",signal="rejects"}'] = "1x60"
    annotations, of_parts = (rule["annotations"] for rule in rules["groups"][0]["rules"])
    advice = annotations["description"].rpartition("{{ end }}")[2]
    alert = {
        "exp_labels": {"instance": "fogged", "severity": "warning"},
        "exp_annotations": annotations
        | {"description": f"On fogged, these have moved: failed sharpness{advice}"},
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": own} for name, own in series.items()],
        "alert_rule_test": [
            {"eval_time": time, "alertname": "CroplinePhotosDrifted", "exp_alerts": alerts}
            for time, alerts in (("30m", []), ("40m", [alert]))
        ],
    }
    labels = {"instance": "bad", "signal": "rejects", "severity": "warning"}
    failing = [{"exp_labels": labels, "exp_annotations": of_parts}]
    case["alert_rule_test"].append(
        {"eval_time": "30m", "alertname": "CroplineManyPartsFail", "exp_alerts": failing}
    )
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    tests = {"rule_files": ["rules.yaml"], "tests": [case]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    assert "SUCCESS" in output_of("promtool", "test", "rules", "tests.yaml", cwd=tmp_path)
