# The gateway as a Bento: `make bento`. Paths start at the top of the repository.
service: deploy.bento:gateway
description: The neurorad gateway. For research use only.
include:
  - /LICENSE
  - /deploy/bento.py
  - /services/neurorad/
  - /models/*/
exclude:
  - __pycache__/
  - "*.safetensors"
python:
  requirements_txt: deploy/requirements.txt
  lock_packages: false
docker:
  python_version: "3.11"
