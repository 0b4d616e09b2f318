"""The verdict, and the bars and controls around it."""
