"""What only the book needs: its build, its verdicts, its figures and its exact answers."""
