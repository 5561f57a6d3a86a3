"""From a study's images to a four-view exam that is ready for a model."""
