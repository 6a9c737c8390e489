"""What the two programs' command lines share. It imports little, so that --help is quick."""
