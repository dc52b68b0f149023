import csv
import json
import shutil

import nibabel as nib
import pytest

from neurorad.cli.predict import predict
from neurorad.core.errors import InputError
from neurorad.formats import nifti
from tests.networks import risk_bundle
from tests.stack import TOKEN


def test_out_holds_the_maps_and_an_explained_report_and_replaces_no_input(reho_file, tmp_path, capsys):
    out, model = tmp_path / "Ærø 脑", risk_bundle(tmp_path / "risk").folder
    out.mkdir()
    (out / "result.json").touch()
    (out / "ALFF.nii.gz").touch()  # as an earlier result left it
    predict(reho=reho_file, model=str(model), clinical=["age=14"], out=out, json=True)
    answer = json.loads(capsys.readouterr().out)
    assert {path.name for path in out.iterdir()} == {
        "result.json",
        "report.html",
        "ReHo.nii.gz",
        "regions.nii.gz",
    }
    assert answer == json.loads((out / "result.json").read_text("utf-8"))
    reho, labels = (nib.load(out / f"{name}.nii.gz").get_fdata() for name in ("ReHo", "regions"))
    insula = labels == answer["networks"]["regions"].index("Insula_L") + 1
    assert reho[insula].mean() == pytest.approx(answer["features"]["ReHo_Insula_L_mean"])
    page = (out / "report.html").read_text("utf-8")
    for text in ("Brain network report", "Regional coverage", "Not checked", "Risk: a synthetic outcome"):
        assert text in page
    with pytest.raises(InputError, match="would be lost"):
        predict(reho=out / "ReHo.nii.gz", out=out)


def test_a_cohort_of_maps_goes_to_a_servers_network_model(stack, reho_file, tmp_path, capsys, monkeypatch):
    shutil.copy(reho_file, tmp_path / "a.nii.gz")
    (tmp_path / "cohort.csv").write_text("id,reho,name\na,a.nii.gz,Doe\nb,,Roe\n", "utf-8")
    monkeypatch.setenv("NEURORAD_TOKEN", TOKEN)
    predict(cohort=tmp_path / "cohort.csv", server=stack.rest_url)
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [(row["id"], row["status"], row["maps"]) for row in rows] == [
        ("a", "ok", "ReHo (supplied)"),
        ("b", "no_scan", ""),
    ]


def test_a_flair_is_read_once_for_its_result_and_its_report(flair_file, tmp_path, monkeypatch):
    reads, read_raw = [], nifti.read_raw
    monkeypatch.setattr(nifti, "read_raw", lambda *arguments: reads.append(1) or read_raw(*arguments))
    predict(flair=flair_file, out=tmp_path)
    assert len(reads) == 1
    assert "Lesion outline" in (tmp_path / "report.html").read_text("utf-8")
