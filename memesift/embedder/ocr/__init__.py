"""How `ocr` reads a batch: detect text, cut out its lines, recognise them, and put the words in order."""
