"""Explanations, pages and plots for people. This room is handed plain data and functions to call."""
