"""A posterior from few steps: fit the return to the episodes so far, and sample the fit.

Start with `rounds`, which is the method. It calls on the rest:

    archive      Which policies a round plays, and what they earned.
    regression   The fit.
    validation   How far the fit's error can have moved the draws.
"""
