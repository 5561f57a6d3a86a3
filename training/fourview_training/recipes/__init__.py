"""The settings of training, and the recipes that ship."""
