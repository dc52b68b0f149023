# The lesion paper's study. Its data is private, so this trains on your cohort: a table with the columns
# id, flair, mask, piirs and c3. Copy the file to describe your patients in the report and the model card.
name: piirs
description: >-
  The risk of post-infectious inflammatory response syndrome (PIIRS) in cryptococcal meningitis, from the
  features of FLAIR lesions and serum complement C3.
population: Patients with cryptococcal meningitis like those of the training cohort, scanned before any PIIRS.
data: A site's own cohort.
licence: Not stated. A segmenter from flair-lesions keeps its terms, CC BY-NC-SA 4.0, which are non-commercial.
limits:
  - The figures come from the training cohort alone; run `neurorad evaluate` on another hospital's before relying on them.
segmenter: flair-lesions
classifier:
  outcome_column: piirs
  outcome: post-infectious inflammatory response syndrome
  clinical:
    - {name: c3, unit: g/L, plausible: [0.01, 5]}
