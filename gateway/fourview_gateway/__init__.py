"""DICOM in, durable state, results out.

A study's way: `inbound` -> `spool` -> `intake` -> `queue` -> `pipeline` -> `outbound` -> `retention`.
"""
