"""Explanations, pages and plots for people. This subpackage is handed plain data and functions to call."""
