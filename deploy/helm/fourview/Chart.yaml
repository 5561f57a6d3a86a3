apiVersion: v2
name: fourview
description: Mammography inference - a DICOM gateway and Triton
version: 0.1.0
appVersion: "0.1.0"
