# The network paper's study. Its data is private, so a site trains this on its own cohort; see docs/hiv-ani.md.
name: hiv-ani
description: Risk of HIV-associated asymptomatic neurocognitive impairment, from regional T1, ALFF and ReHo features and clinical values.
population: Adults with HIV and no other disease of the central nervous system, like those of the training cohort.
data: A site's own cohort.
licence: Not stated.
split: {validation: 0, test: 0.3}
networks: {}  # the paper's 14 AAL regions and BOLD settings
classifier:
  outcome_column: ani
  outcome: asymptomatic neurocognitive impairment
  clinical:  # as in the paper, the training median stands in for a missing value
    - {name: age, unit: year, plausible: [0, 120], optional: true}
    - {name: education, unit: year, plausible: [0, 40], optional: true}
    - {name: infection_duration, optional: true}  # in any one unit
    - {name: cd4, plausible: [0, 5000], optional: true}  # cells a microlitre
    - {name: cd4_nadir, plausible: [0, 5000], optional: true}
    - {name: art_duration, optional: true}  # in any one unit
