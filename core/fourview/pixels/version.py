"""The version of the preprocessing code, which a model card records.

Raise it with any change to the views that given settings make of given images. Keep the earlier versions in
`COMPATIBLE_VERSIONS` only if the change merely mends views that were wrong.
"""

PREPROCESSING_VERSION = 2
COMPATIBLE_VERSIONS = (1, 2)  # a model that was made with one of these may be served
