"""`helm test`: send a generated scan through all four stages, and compare the mask with its lesion."""

import sys
from pathlib import Path

import neurorad
from neurorad.demo.synthetic import synthetic_flair
from neurorad.evaluation.overlap import dice

MIN_DICE = 0.7

if __name__ == "__main__":
    tokens_file, *urls = sys.argv[1:]
    token = Path(tokens_file).read_text().split()[0]
    flair, lesion = synthetic_flair()
    for url in urls:
        with neurorad.Client(url, token=token) as client:
            result = client.predict(flair=flair, model="glioma-grade", clinical={"age": 54})
        overlap = dice(result.mask.voxels, lesion.voxels)
        print(f"{url}: {result.status}, {result.volume_ml:.1f} mL, Dice {overlap:.2f}, {result.timings_ms}")
        if overlap < MIN_DICE or "classification" not in result.timings_ms:
            sys.exit("The answer is wrong.")
