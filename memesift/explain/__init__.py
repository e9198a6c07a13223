"""Pages and plots for people. This room is handed plain data, and knows no other."""
