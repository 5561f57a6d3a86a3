"""Define the settings of training, and hold the recipes that ship."""
