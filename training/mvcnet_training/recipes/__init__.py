"""The built-in recipes, and the keys that a recipe may have."""
