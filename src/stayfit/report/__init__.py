"""Result records, and the blocks that describe them to a page, Markdown or a terminal."""
