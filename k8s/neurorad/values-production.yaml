# Two gateways on PostgreSQL and S3, with the DICOM port. Replace the example addresses with your own.

jobs:
  enabled: true
  databaseSecret: neurorad-database
  storageUrl: s3://neurorad/jobs
  storageSecret: neurorad-storage

pacs:
  dicom:
    enabled: true
    allow: [PACS@192.0.2.10]
  settings:
    send_to: [pacs]
    peers:
      pacs: {address: "PACS@192.0.2.10:104"}

services:
  gateway: {replicas: 2}

networkPolicy:
  egress:
    - ports: [{port: 5432}, {port: 443}]
    - ports: [{port: 104}]
      to: [{ipBlock: {cidr: 192.0.2.10/32}}]
