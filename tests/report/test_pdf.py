import re
import zlib

from neurorad.core.bundle import ModelStore
from neurorad.core.model_info import ModelInfo
from neurorad.report.dicom.findings import Findings
from neurorad.report.dicom.pdf import report_pdf


def test_signs_that_the_font_lacks_keep_their_meaning():
    model = ModelInfo.of(ModelStore().by_name("glioma-grade"), False)
    findings = Findings(model, messages=("\N{GREEK SMALL LETTER BETA}2 ≥ \N{MINUS SIGN}3 μg/L, Zoë",))
    page = re.search(rb"stream\n(.*?)\nendstream", report_pdf(findings, [], None), re.DOTALL)[1]
    assert "(beta2 >= -3 ug/L, Zoë)" in zlib.decompress(page).decode("cp1252")
