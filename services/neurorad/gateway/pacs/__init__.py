"""DICOM on the network: the listener, STOW-RS, and the peers that we query and send to."""
