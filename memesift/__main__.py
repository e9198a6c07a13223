"""`python -m memesift`"""

from memesift.cli import main

main()
