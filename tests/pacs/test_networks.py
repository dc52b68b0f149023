"""A study's T1 and BOLD come from real Orthanc at different times, and the report goes back into it."""

from copy import deepcopy

import pytest
from pydicom import uid
from pydicom.dataset import Dataset

import neurorad
from neurorad.core.bundle import ModelStore
from neurorad.core.errors import InputError
from neurorad.gateway.jobs.rules import Rules
from neurorad.settings import Settings
from tests.pacs.servers import encoded
from tests.pacs.studies import assert_conformant, enhanced, figures, new_uid, only, same_study, study, wording
from tests.stack import wait_for

T1 = {"SeriesDescription": "MPRAGE", "ScanningSequence": ["GR", "IR"], "RepetitionTime": 2500}
T1 |= {"EchoTime": 5.7, "InversionTime": 900}
BOLD = {"SeriesDescription": "rest", "ScanningSequence": "EP", "RepetitionTime": 2000, "EchoTime": 30}
BOLD |= {"InversionTime": None, "SeriesNumber": 5}


def bold_series(run, part, volumes, **tags):
    """Return some of a run's volumes as one Enhanced MR file."""
    slices = study(
        neurorad.Volume(run.voxels[0], run.geometry), **BOLD, NumberOfTemporalPositions=volumes, **tags
    )
    whole = deepcopy(enhanced(slices)[0])
    whole.SOPInstanceUID, whole.NumberOfFrames = new_uid(), len(part) * len(slices)
    whole.PixelData = run.voxels[part].astype("<i2").tobytes()
    shared = whole.PerFrameFunctionalGroupsSequence[0]
    del shared.PlanePositionSequence
    whole.SharedFunctionalGroupsSequence, frames = [shared], []
    for time in part:
        for one in slices:
            frames.append(frame := Dataset())
            frame.PlanePositionSequence = [Dataset()]
            frame.PlanePositionSequence[0].ImagePositionPatient = one.ImagePositionPatient
            frame.FrameContentSequence = [Dataset()]
            frame.FrameContentSequence[0].TemporalPositionIndex = time + 1
    whole.PerFrameFunctionalGroupsSequence = frames
    return [whole]


def test_a_rule_waits_for_t1_and_all_of_the_bold_run_and_sends_back_the_report(
    site, orthanc, ports, raw, small, tmp_path
):
    target = {"AET": "NEURORAD", "Host": "127.0.0.1", "Port": ports.gateway}
    orthanc.http.put("/modalities/networks", json=target).raise_for_status()

    def route(files, reason):
        orthanc.add(files)
        ids = [
            orthanc.http.post("/tools/lookup", content=one.SOPInstanceUID).json()[0]["ID"] for one in files
        ]
        request = {"Resources": ids, "LocalAet": "NETWORKS"}
        orthanc.http.post("/modalities/networks/store", json=request).raise_for_status()
        wait_for(lambda: any(reason in job["reason"] for job in site.jobs(t1)), 120, interval_s=0.1)

    t1, run = enhanced(study(neurorad.read(raw["t1"]), **T1)), neurorad.read(raw["bold"])
    same = same_study(t1) | {"SeriesInstanceUID": new_uid(), "FrameOfReferenceUID": t1[0].FrameOfReferenceUID}
    flair = enhanced(study(small, **same_study(t1)))
    route(t1 + flair, "no BOLD series")  # it has waited in vain, and a late series still takes it further
    route(bold_series(run, range(70), 104, **same), "which has 70 whole volumes")
    route(bold_series(run, range(70, 104), 104, **same), "Registering")

    job = site.wait(t1, revisions=1)
    result = job["revisions"][0]["result"]
    assert sum(value is not None for value in result["features"].values()) == 294
    assert result["networks"]["motion"]["volumes"] == 94
    results = orthanc.results(t1[0].StudyInstanceUID)
    assert sorted(one.Modality for one in results) == ["DOC", *["OT"] * 6, "SR"]
    assert all(same_study([one]) == same_study(t1) for one in results)
    assert_conformant(results, tmp_path)
    assert "294 regional features" in wording(only(results, "SR"))
    assert figures(only(results, "SR")) == pytest.approx(
        {"Mean framewise displacement": result["networks"]["motion"]["mean_fd_power_mm"]}
    )
    assert only(results, "DOC").EncapsulatedDocument.rstrip(b"\0") == site.file(job, "report.pdf")


def test_an_upload_of_two_patients_scans_is_refused(site, small):
    t1, bold = enhanced(study(small, **T1)), enhanced(study(small, **BOLD))
    job = site.http.post("/v1/jobs", files={"t1": encoded(t1[0]), "bold": encoded(bold[0])}).json()
    (revision,) = site.wait(job["id"])["revisions"]
    assert revision["status"] == "refused"
    assert "different patient ids" in revision["messages"][0]


def test_patterns_choose_the_series_and_one_for_the_wrong_model_is_refused():
    def rules(**rule):
        return Rules(
            settings := Settings(rules=[{"name": "a", **rule}]), ModelStore().by_name
        ), settings.rules[0]

    header = Dataset()
    header.update({"SOPClassUID": uid.MRImageStorage, **BOLD})
    for pattern, role in ((None, "bold"), ("(?i)REST", "bold"), ("task", None)):
        own, rule = rules(model="brain-networks", bold_series=pattern)
        assert own.role(rule, header) == role
    for wrong in ({"model": "brain-networks", "series": "rest"}, {"bold_series": "rest"}):
        with pytest.raises(InputError, match="pattern that its model does not use"):
            rules(**wrong)[0].check()
