"""Read label files, data frames, folders and archives as memes, and decode their images to pixels.

A source is read in three steps. A reader gives its rows as cells of text (`readers/` and `tools/`). A sample of them
settles a frozen schema (`label_file.py`). Then each row is mapped to a meme (`row_mapper.py`).
"""
