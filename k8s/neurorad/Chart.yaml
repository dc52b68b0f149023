apiVersion: v2
name: neurorad
description: Brain MRI to lesion mask, radiomic features and an explained risk. For research use only.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
