"""The programs that peers run. Their environments differ, so they import nothing from above."""
